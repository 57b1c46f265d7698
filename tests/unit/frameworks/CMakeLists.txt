psrun_add_test(frameworks_test SOURCES blame_test.cpp devices_test.cpp job_file_test.cpp
               placement_test.cpp LIBRARIES psrun_cli)
