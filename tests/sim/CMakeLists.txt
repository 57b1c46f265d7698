add_library(psrun_sim STATIC departure_referee.cpp elastic_referee.cpp ending_referee.cpp
                             facts.cpp kernel.cpp members.cpp names.cpp network.cpp referee.cpp
                             scenario.cpp verdict_checks.cpp world.cpp)
target_include_directories(psrun_sim PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(psrun_sim PUBLIC psrun_report)
target_compile_options(psrun_sim PRIVATE -O1)

psrun_add_test(sim_test SOURCES sim_test.cpp LIBRARIES psrun_sim)
