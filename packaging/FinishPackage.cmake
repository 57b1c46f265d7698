# CPack runs this on the staged files, just before it packs them.
cmake_policy(VERSION 3.22)

function(psrun_require_notices root)
  file(GLOB_RECURSE missing ${root}/MISSING)
  if(missing)
    file(READ ${missing} files)
    message(FATAL_ERROR "No Debian package has a notice for:\n${files}"
                        "Build packages on Debian or Ubuntu, from its own libraries.")
  endif()
endfunction()

function(psrun_compress_man_pages root)
  file(GLOB_RECURSE pages ${root}/*.1)
  list(FILTER pages INCLUDE REGEX "/man1/")
  execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Refuses a program that needs more than glibc, and records the newest version that any asks for.
function(psrun_state_oldest_glibc root)
  # A sidecar that cannot start is only missed by the jobs that need it.
  file(GLOB programs LIST_DIRECTORIES false ${root}/bin/* ${root}/libexec/psrun/*)
  execute_process(COMMAND ${CPACK_PSRUN_READELF} --dynamic --version-info ${programs}
                  OUTPUT_VARIABLE needs COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "(lib|ld-)[-+._A-Za-z0-9]+\\.so\\.[.0-9]+" libraries "${needs}")
  list(FILTER libraries EXCLUDE REGEX "^(lib(c|m|dl|rt|pthread)\\.so|ld-)")
  if(libraries)
    list(REMOVE_DUPLICATES libraries)
    list(JOIN libraries ", " libraries)
    message(FATAL_ERROR "This build is not portable: it needs ${libraries}. "
                        "Configure it with -DPSRUN_LINK=static.")
  endif()
  string(REGEX MATCHALL "GLIBC_[.0-9]+" versions "${needs}")
  list(SORT versions COMPARE NATURAL ORDER DESCENDING)
  list(GET versions 0 newest)
  string(REPLACE "GLIBC_" "" newest ${newest})
  file(WRITE ${root}/share/doc/psrun/oldest-glibc "${newest}\n")
  message(STATUS "The archive runs on glibc ${newest} and later")
endfunction()

set(root ${CPACK_TEMPORARY_DIRECTORY})
psrun_require_notices(${root})
if(CPACK_GENERATOR STREQUAL "DEB")
  psrun_compress_man_pages(${root})
else()
  psrun_state_oldest_glibc(${root})
endif()
