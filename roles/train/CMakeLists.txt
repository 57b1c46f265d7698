file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(psrun_train STATIC ${sources})
target_link_libraries(psrun_train PUBLIC psrun_ps
  PRIVATE Boost::headers ZLIB::ZLIB nlohmann_json::nlohmann_json)

add_executable(train main.cpp)
target_link_libraries(train PRIVATE psrun_train)
set_target_properties(train PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${PSRUN_ROLES_SUBDIR})
