set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

foreach(program ps_bench large_table)
  add_executable(${program} ps/${program}.cpp)
  target_link_libraries(${program} PRIVATE psrun::ps)
endforeach()

add_executable(probe launch/probe.c)
