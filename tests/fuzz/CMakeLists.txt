add_library(psrun_fuzz STATIC membership.cpp messages.cpp saves.cpp servers.cpp settings.cpp
             training.cpp)
target_include_directories(psrun_fuzz PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(psrun_fuzz PUBLIC psrun_psctl psrun_train ZLIB::ZLIB)
target_compile_options(psrun_fuzz PRIVATE $<$<CONFIG:Release>:-O0>)
psrun_add_test(fuzz_samples_test SOURCES samples_test.cpp LIBRARIES psrun_fuzz)

# Only scripts/fuzz builds this. It needs clang, and fuzzer-no-link among PSRUN_SANITIZE.
add_executable(fuzzer EXCLUDE_FROM_ALL libfuzzer_entry.cpp mutator.cpp)
target_link_libraries(fuzzer PRIVATE psrun_fuzz -fsanitize=fuzzer)
