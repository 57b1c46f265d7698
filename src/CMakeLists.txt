# The launcher waits on the kernel, and most of its memory is code. Only what runs for each line
# of output, or for each process of the whole job, is worth -O2.
set(small_code -Os)
set_source_files_properties(logging/line_tagger.cpp orchestrator/wire.cpp cli/result_file.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
# On x86, GCC's smallest way to copy a short string is many times slower than memcpy.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-mstringop-strategy=libcall PSRUN_HAS_STRINGOP_STRATEGY)
if(PSRUN_HAS_STRINGOP_STRATEGY)
  list(APPEND small_code -mstringop-strategy=libcall)
endif()

# One target a folder. Includes point the same way as these links; tests/e2e/test_layout.py checks.
function(psrun_add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "_main\\.cpp$")
  add_library(psrun_${name} STATIC ${sources})
  target_include_directories(psrun_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(psrun_${name} ${ARGN})
  target_compile_options(psrun_${name} PRIVATE -ffunction-sections -fdata-sections
                         "$<$<CONFIG:Release>:${small_code}>")
endfunction()

psrun_add_layer(base PUBLIC Threads::Threads)
psrun_add_layer(planner PUBLIC psrun_base)
psrun_add_layer(orchestrator PUBLIC psrun_planner PRIVATE nlohmann_json::nlohmann_json)
psrun_add_layer(spawner PUBLIC psrun_base PRIVATE Boost::filesystem)
psrun_add_layer(health PUBLIC psrun_base PRIVATE psrun_zmq PkgConfig::sodium)
psrun_add_layer(logging PUBLIC psrun_base PRIVATE spdlog::spdlog_header_only)
psrun_add_layer(platforms PUBLIC psrun_orchestrator)
psrun_add_layer(runtime PUBLIC psrun_platforms psrun_spawner psrun_health psrun_logging
                PRIVATE nlohmann_json::nlohmann_json)
psrun_add_layer(cli PUBLIC psrun_runtime
                PRIVATE Boost::program_options nlohmann_json::nlohmann_json ${YAML_CPP_LIBRARIES})

add_executable(psrun cli/psrun_main.cpp)
target_link_libraries(psrun PRIVATE psrun_cli)
target_compile_definitions(psrun PRIVATE PSRUN_VERSION="${PROJECT_VERSION}")
if(PSRUN_ARCHIVES AND PSRUN_LINKER_SORTS_CODE)
  target_link_options(psrun PRIVATE "-Wl,-T,${PSRUN_RARE_CODE}")
  set_property(TARGET psrun APPEND PROPERTY LINK_DEPENDS ${PSRUN_RARE_CODE})
endif()

add_executable(psctl cli/psctl_main.cpp)
target_link_libraries(psctl PRIVATE psrun_cli)
target_compile_definitions(psctl PRIVATE PSRUN_VERSION="${PROJECT_VERSION}")

target_compile_definitions(psrun_base PRIVATE PSRUN_ROLES_SUBDIR="${PSRUN_ROLES_SUBDIR}")
target_compile_definitions(psrun_logging PRIVATE FMT_HEADER_ONLY)
