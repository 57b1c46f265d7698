set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(ps_bench ps/ps_bench.cpp)
target_link_libraries(ps_bench PRIVATE psrun::ps)

add_executable(probe launch/probe.c)
