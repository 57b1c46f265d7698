psrun_add_test(psctl_test SOURCES stragglers_test.cpp LIBRARIES psrun_cli)
