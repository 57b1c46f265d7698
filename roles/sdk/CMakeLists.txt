add_library(psrun_sdk INTERFACE)
add_library(psrun::sdk ALIAS psrun_sdk)
set_target_properties(psrun_sdk PROPERTIES EXPORT_NAME sdk)
target_compile_features(psrun_sdk INTERFACE cxx_std_20)
target_include_directories(psrun_sdk INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(psrun_sdk INTERFACE psrun_zmq)
