add_executable(ps_bench ps/ps_bench.cpp)
target_link_libraries(ps_bench PRIVATE psrun::ps)
set_target_properties(ps_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
