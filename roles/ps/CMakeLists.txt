add_library(psrun_ps STATIC
  client/client.cpp client/dealer.cpp client/requests.cpp client/turns.cpp
  core/client_core.cpp core/journal.cpp core/meetings.cpp core/save_record.cpp core/server_core.cpp
  core/sessions.cpp core/store.cpp
  replication/host.cpp replication/primary.cpp replication/replica.cpp replication/slot_log.cpp
  replication/table_copy.cpp
  saves/chain.cpp saves/fallback.cpp saves/file_steps.cpp saves/format1.cpp saves/hash_order.cpp
  saves/loading.cpp saves/manifest.cpp saves/offline.cpp saves/posix_disk.cpp saves/row_file.cpp
  saves/save_folder.cpp saves/saved_rows.cpp
  table/batch.cpp table/index.cpp table/local_table.cpp table/optimizer.cpp table/packing.cpp
  table/shard.cpp table/threads.cpp
  transport/client.cpp transport/server.cpp transport/shared_memory.cpp transport/site.cpp
  transport/sockets.cpp)
add_library(psrun::ps ALIAS psrun_ps)
set_target_properties(psrun_ps PROPERTIES EXPORT_NAME ps POSITION_INDEPENDENT_CODE ON)
target_include_directories(psrun_ps PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/roles>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(psrun_ps PUBLIC psrun_sdk PRIVATE $<BUILD_INTERFACE:Boost::headers>)
# Position-independent code is otherwise not inlined.
target_compile_options(psrun_ps PRIVATE -fno-semantic-interposition)

# -O2 does not vectorise these loops, and errno keeps square roots scalar.
set_source_files_properties(table/batch.cpp table/optimizer.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-funroll-loops;-fno-math-errno;-fno-trapping-math")

add_executable(psrun-server server_main.cpp)
target_link_libraries(psrun-server PRIVATE psrun_ps)

# Python's psrun.ps loads this with ctypes, so that one wheel serves every Python.
add_library(psrun-client MODULE python/api.cpp)
target_link_libraries(psrun-client PRIVATE psrun_ps psrun_module)
set_target_properties(psrun-client PROPERTIES PREFIX "")

set_target_properties(psrun-server psrun-client PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${PSRUN_ROLES_SUBDIR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${PSRUN_ROLES_SUBDIR})
