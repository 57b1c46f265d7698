# Programs that psrun starts beside a framework's ranks; see runtime/processes/sidecar.hpp.
set(sidecars_dir ${PROJECT_BINARY_DIR}/${PSRUN_ROLES_SUBDIR}/sidecars)
configure_file(torch_store.py ${sidecars_dir}/torch_store.py COPYONLY)
configure_file(site/sitecustomize.py ${sidecars_dir}/site/sitecustomize.py COPYONLY)
configure_file(standby/sitecustomize.py ${sidecars_dir}/standby/sitecustomize.py COPYONLY)

pkg_check_modules(pmix IMPORTED_TARGET pmix>=4.1)
if(pmix_FOUND)
  add_executable(psrun-pmix pmix_server.cpp)
  target_link_libraries(psrun-pmix PRIVATE psrun_base psrun_program PkgConfig::pmix)
  set_target_properties(psrun-pmix PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${sidecars_dir})
endif()
