cmake_minimum_required(VERSION 3.22)
project(psrun VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A launcher for parameter-server training jobs")

option(PSRUN_TESTS "Build the tests" ON)
option(PSRUN_BENCH "Build the benchmarks" OFF)
option(PSRUN_WERROR "Treat compiler warnings as errors" OFF)
set(PSRUN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
add_subdirectory(roles)
if(PSRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(PSRUN_BENCH)
  add_subdirectory(bench)
endif()
