psrun_add_test(roles_test SOURCES ps_test.cpp train_test.cpp train_formats_test.cpp
  LIBRARIES psrun_train ZLIB::ZLIB)

# tests/e2e/test_sdk.py drives this.
add_executable(sdk_probe sdk_probe.cpp)
target_link_libraries(sdk_probe PRIVATE psrun::sdk)
target_compile_options(sdk_probe PRIVATE -O0)
set_target_properties(sdk_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# tests/e2e/test_released.py runs this.
add_executable(released_role ${PROJECT_SOURCE_DIR}/tests/fixtures/sdk/role.cpp)
target_link_libraries(released_role PRIVATE psrun::sdk psrun::ps)
target_compile_options(released_role PRIVATE -O0)
set_target_properties(released_role PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

psrun_add_test(tables_test SOURCES ps_limits_test.cpp ps_saves_test.cpp ps_serving_test.cpp
  ps_shortcuts_test.cpp LIBRARIES psrun_ps)
