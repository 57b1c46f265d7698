find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# CMake would take libraries from any prefix on PATH. With PyTorch's conda environment active, that
# pairs its fmt with the system's spdlog. CMAKE_PREFIX_PATH still chooses another prefix.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS program_options filesystem)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

# spdlog links fmt's library, which may be for another processor. psrun uses only fmt's headers.
if(CMAKE_CROSSCOMPILING AND TARGET fmt::fmt-header-only)
  set_property(TARGET spdlog::spdlog_header_only PROPERTY INTERFACE_LINK_LIBRARIES
               Threads::Threads fmt::fmt-header-only)
endif()

# conda-forge's Boost needs the C++ runtime that comes with it, which is newer than the compiler's.
get_target_property(boost_library Boost::program_options LOCATION)
cmake_path(GET boost_library PARENT_PATH boost_folder)
if(EXISTS ${boost_folder}/libstdc++.so.6
   AND NOT boost_folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  target_link_libraries(Boost::program_options INTERFACE ${boost_folder}/libstdc++.so.6)
endif()

# The target was renamed in 0.8, and some builds of 0.7 leave the variable empty.
find_package(yaml-cpp REQUIRED)
if(TARGET yaml-cpp::yaml-cpp)
  set(YAML_CPP_LIBRARIES yaml-cpp::yaml-cpp)
else()
  set(YAML_CPP_LIBRARIES yaml-cpp)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/ZeroMQ.cmake)
if(NOT TARGET psrun_zmq)
  message(FATAL_ERROR "${PSRUN_ZMQ_MISSING}")
endif()

unset(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH)
