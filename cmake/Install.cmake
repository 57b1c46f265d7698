# What `cmake --install`, CPack and pip put where. Every path is relative, so the tree can be moved.

if(SKBUILD)
  # pip puts the first in <prefix>/bin and the second in <prefix>.
  set(programs_dir ${SKBUILD_SCRIPTS_DIR})
  set(roles_dir ${SKBUILD_DATA_DIR}/${PSRUN_ROLES_SUBDIR})
  set(share_dir ${SKBUILD_DATA_DIR}/share)
  set(man_dir ${share_dir}/man)
  set(doc_dir ${share_dir}/doc/psrun)
else()
  set(programs_dir ${CMAKE_INSTALL_BINDIR})
  cmake_path(SET roles_dir NORMALIZE ${programs_dir}/../${PSRUN_ROLES_SUBDIR})
  set(share_dir ${CMAKE_INSTALL_DATADIR})
  set(man_dir ${CMAKE_INSTALL_MANDIR})
  set(doc_dir ${CMAKE_INSTALL_DOCDIR})
endif()

# Shared libraries from outside the system's folders must still be found.
set(bundled train psrun-server psrun-client)
set_target_properties(psrun psctl ${bundled} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS psrun psctl DESTINATION ${programs_dir})
install(TARGETS ${bundled} DESTINATION ${roles_dir})
install(FILES src/sidecars/torch_store.py DESTINATION ${roles_dir}/sidecars)
install(FILES src/sidecars/site/sitecustomize.py DESTINATION ${roles_dir}/sidecars/site)
install(FILES src/sidecars/standby/sitecustomize.py DESTINATION ${roles_dir}/sidecars/standby)
if(TARGET psrun-pmix)
  set_target_properties(psrun-pmix PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS psrun-pmix DESTINATION ${roles_dir}/sidecars)
endif()

foreach(program psrun psctl)
  install(FILES packaging/completion.bash RENAME ${program}
          DESTINATION ${share_dir}/bash-completion/completions)
endforeach()

# Pages and notices are written while installing, so an ordinary build does not pay for them.
set(scratch ${PROJECT_BINARY_DIR}/installing)

function(psrun_install_man_page name program summary)
  install(CODE "
    include([[${PROJECT_SOURCE_DIR}/packaging/ManPage.cmake]])
    psrun_write_man_page([[${scratch}/${name}.1]] [[${summary}]] ${PROJECT_VERSION}
                         [[${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:${program}>]])")
  install(FILES ${scratch}/${name}.1 DESTINATION ${man_dir}/man1)
endfunction()

if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  psrun_install_man_page(psrun psrun "launch a parameter-server training job")
  psrun_install_man_page(psctl psctl "look inside a psrun job")
  psrun_install_man_page(psrun-train train "the parameter-server job bundled with psrun")
endif()

# The portable toolchain brings the notices of its libraries.
if(NOT PSRUN_NOTICES)
  set(PSRUN_NOTICES ${scratch}/notices)
  # One file from each library whose code ends up inside the programs.
  set(embedded ${PSRUN_ARCHIVES} ${CPPZMQ_INCLUDE_DIR}/zmq.hpp)
  foreach(header boost/version.hpp nlohmann/json.hpp spdlog/spdlog.h fmt/core.h)
    string(MAKE_C_IDENTIFIER PSRUN_HEADER_${header} variable)
    find_file(${variable} ${header} HINTS ${Boost_INCLUDE_DIRS} NO_SYSTEM_ENVIRONMENT_PATH)
    mark_as_advanced(${variable})
    if(${variable})
      list(APPEND embedded ${${variable}})
    endif()
  endforeach()
  if(PSRUN_ARCHIVES)
    foreach(archive libstdc++.a libgcc_eh.a)
      execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${archive}
                      OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
      list(APPEND embedded ${path})
    endforeach()
  endif()
  install(CODE "
    include([[${PROJECT_SOURCE_DIR}/packaging/Notices.cmake]])
    psrun_write_notices([[${PSRUN_NOTICES}]] [[${embedded}]])")
endif()
install(DIRECTORY ${PSRUN_NOTICES} DESTINATION ${doc_dir})

# `sudo cmake --install` must leave no file of root's in the build, or the user's next one would fail.
install(CODE "file(REMOVE_RECURSE [[${scratch}]])")
file(TOUCH ${PROJECT_BINARY_DIR}/install_manifest.txt)

# A wheel has no C++ files.
if(SKBUILD)
  return()
endif()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/psrun)
install(TARGETS psrun_sdk psrun_ps EXPORT psrunTargets)
install(DIRECTORY roles/sdk/include/ roles/ps/include/ TYPE INCLUDE)
install(EXPORT psrunTargets NAMESPACE psrun:: DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/psrunConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES packaging/psrunConfig.cmake ${PROJECT_BINARY_DIR}/psrunConfigVersion.cmake
              cmake/ZeroMQ.cmake DESTINATION ${package_dir})
