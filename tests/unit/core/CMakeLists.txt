psrun_add_test(core_test
               SOURCES base_test.cpp channel_test.cpp departures_test.cpp election_test.cpp
                       fanout_result_test.cpp failure_judge_test.cpp leader_test.cpp
                       logging_test.cpp node_test.cpp planner_test.cpp slots_test.cpp wire_test.cpp
               LIBRARIES psrun_report psrun_logging psrun_health)
