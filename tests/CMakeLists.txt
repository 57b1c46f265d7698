find_package(GTest REQUIRED)
include(GoogleTest)

set(CMAKE_UNITY_BUILD OFF)

# psrun_add_test(NAME SOURCES ... LIBRARIES ...): a GoogleTest program that CTest runs case by case.
function(psrun_add_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gtest_main)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${name} PRIVATE PSRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Optimising assertions triples the compile time and buys nothing.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(ps_sim)
add_subdirectory(fuzz)
