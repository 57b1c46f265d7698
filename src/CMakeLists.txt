# One target a folder. Includes point the same way as these links; tests/e2e/test_layout.py checks.
function(psrun_add_layer folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "_main\\.cpp$|/${folder}/psctl/")
  add_library(psrun_${name} STATIC ${sources})
  target_include_directories(psrun_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(psrun_${name} ${ARGN})
  target_compile_options(psrun_${name} PRIVATE -ffunction-sections -fdata-sections)
endfunction()

# The three parts: the role planner, the spawner, and the health channel with its decisions.
psrun_add_layer(planner PUBLIC psrun_base)
psrun_add_layer(spawner PUBLIC psrun_base PRIVATE Boost::filesystem)
psrun_add_layer(health PUBLIC psrun_base PRIVATE psrun_zmq PkgConfig::sodium)
psrun_add_layer(orchestrator PUBLIC psrun_planner PRIVATE nlohmann_json::nlohmann_json)

psrun_add_layer(base PUBLIC Threads::Threads Boost::headers)
psrun_add_layer(report PUBLIC psrun_orchestrator nlohmann_json::nlohmann_json)
psrun_add_layer(logging PUBLIC psrun_base PRIVATE spdlog::spdlog_header_only)
psrun_add_layer(platforms PUBLIC psrun_report)
psrun_add_layer(runtime PUBLIC psrun_platforms psrun_spawner psrun_health psrun_logging
                PRIVATE psrun::sdk)
psrun_add_layer(cli PUBLIC psrun_runtime Boost::program_options PRIVATE ${YAML_CPP_LIBRARIES})
psrun_add_layer(cli/psctl PUBLIC psrun_cli PRIVATE psrun::sdk)

# Each framework's file has the same private names, so they cannot be compiled as one.
file(GLOB frameworks planner/frameworks/*.cpp)
set_source_files_properties(${frameworks} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(psrun cli/psrun_main.cpp)
add_executable(psctl cli/psctl_main.cpp)
target_link_libraries(psrun PRIVATE psrun_cli)
target_link_libraries(psctl PRIVATE psrun_psctl)
foreach(program psrun psctl)
  target_compile_definitions(${program} PRIVATE PSRUN_VERSION="${PROJECT_VERSION}")
endforeach()

add_subdirectory(sidecars)

target_compile_definitions(psrun_base PRIVATE PSRUN_ROLES_SUBDIR="${PSRUN_ROLES_SUBDIR}")
target_compile_definitions(psrun_logging PRIVATE FMT_HEADER_ONLY)
