add_library(psrun_train STATIC
  atomic_file.cpp batch.cpp cells.cpp checkpoints.cpp clicks.cpp columns.cpp continuity.cpp
  dataset.cpp divergence.cpp files.cpp fm.cpp folder_lock.cpp foreign_formats.cpp
  hashing.cpp header.cpp inputs.cpp
  labels.cpp liblinear.cpp libsvm.cpp line_reader.cpp model.cpp options.cpp origin.cpp portion.cpp
  sagemaker.cpp scales.cpp scores.cpp scoring.cpp shuffle.cpp snapshot.cpp storage.cpp table.cpp
  trainer.cpp)
target_link_libraries(psrun_train PUBLIC psrun_ps
  PRIVATE Boost::headers ZLIB::ZLIB nlohmann_json::nlohmann_json)

add_executable(train main.cpp)
target_link_libraries(train PRIVATE psrun_train)
set_target_properties(train PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${PSRUN_ROLES_SUBDIR})
