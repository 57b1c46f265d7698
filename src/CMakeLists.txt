# One target a folder. Includes point the same way as these links; tests/e2e/test_layout.py checks.
function(psrun_add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "_main\\.cpp$")
  add_library(psrun_${name} STATIC ${sources})
  target_include_directories(psrun_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(psrun_${name} ${ARGN})
endfunction()

psrun_add_layer(base PUBLIC Threads::Threads)
psrun_add_layer(planner PUBLIC psrun_base)
psrun_add_layer(orchestrator PUBLIC psrun_planner PRIVATE nlohmann_json::nlohmann_json)
