cmake_minimum_required(VERSION 3.22)
project(psrun VERSION 0.3.0 LANGUAGES CXX
        DESCRIPTION "A launcher for parameter-server training jobs")

option(PSRUN_TESTS "Build the tests" ON)
option(PSRUN_BENCH "Build the benchmarks" OFF)
option(PSRUN_WERROR "Treat compiler warnings as errors" OFF)
set(PSRUN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(PSRUN_LINK auto CACHE STRING "static (all but glibc), shared, or auto: static where it works")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/StaticLink.cmake)

add_subdirectory(src)
add_subdirectory(roles)
foreach(program psrun psctl train psrun-server)
  target_link_libraries(${program} PRIVATE psrun_program)
endforeach()
add_custom_target(programs DEPENDS psrun psctl train psrun-server psrun-client
                  $<TARGET_NAME_IF_EXISTS:psrun-pmix>)
include(cmake/Install.cmake)
include(cmake/Python.cmake)
include(cmake/Packages.cmake)

if(PSRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
  # Its test builds this against an installation; the target only shows it to clang-tidy.
  add_library(user_project OBJECT EXCLUDE_FROM_ALL tests/fixtures/user_project/role.cpp)
  target_link_libraries(user_project PRIVATE psrun::ps)
endif()
if(PSRUN_BENCH)
  enable_language(C)
  add_subdirectory(bench)
endif()
