psrun_add_test(core_test
               SOURCES base_test.cpp logging_test.cpp orchestrator_test.cpp planner_test.cpp
               LIBRARIES psrun_orchestrator psrun_logging)
