add_library(psrun_ps STATIC channel.cpp client.cpp optimizer.cpp server.cpp shard.cpp store.cpp)
add_library(psrun::ps ALIAS psrun_ps)
set_target_properties(psrun_ps PROPERTIES EXPORT_NAME ps POSITION_INDEPENDENT_CODE ON)
target_include_directories(psrun_ps PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/roles>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(psrun_ps PUBLIC psrun_sdk)
# Position-independent code is otherwise not inlined.
target_compile_options(psrun_ps PRIVATE -fno-semantic-interposition)

# -O2 does not vectorise these loops, and errno keeps square roots scalar.
set_source_files_properties(optimizer.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
