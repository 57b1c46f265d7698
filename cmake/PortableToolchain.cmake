# The toolchain file of the portable builds. scripts/portable-toolchain copies it into a folder that
# is named after the processor, beside the compiler and the libraries.
set(psrun_toolchain ${CMAKE_CURRENT_LIST_DIR})
set(CMAKE_SYSTEM_NAME Linux)
cmake_path(GET psrun_toolchain FILENAME CMAKE_SYSTEM_PROCESSOR)

set(psrun_triple ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(psrun_sysroot ${psrun_toolchain}/compiler/${psrun_triple}/sysroot)
set(CMAKE_C_COMPILER ${psrun_toolchain}/compiler/bin/${psrun_triple}-gcc)
set(CMAKE_CXX_COMPILER ${psrun_toolchain}/compiler/bin/${psrun_triple}-g++)

# Man pages are made by running the programs.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
  set(CMAKE_CROSSCOMPILING_EMULATOR env)
else()
  set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${CMAKE_SYSTEM_PROCESSOR} -L ${psrun_sysroot})
endif()

# Neither CMake nor pkg-config may find anything of this machine's.
set(CMAKE_FIND_ROOT_PATH ${psrun_toolchain}/libraries ${psrun_toolchain}/headers ${psrun_sysroot})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_LIBDIR} ${psrun_toolchain}/libraries/lib/pkgconfig)
unset(ENV{PKG_CONFIG_PATH})
set(PKG_CONFIG_USE_CMAKE_PREFIX_PATH OFF)

set(PSRUN_LINK static CACHE STRING "")
set(PSRUN_NOTICES ${psrun_toolchain}/notices)

# dpkg would answer for this machine.
string(REPLACE x86_64 amd64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR})
string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${CPACK_DEBIAN_PACKAGE_ARCHITECTURE})
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.28)")
