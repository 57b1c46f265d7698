psrun_add_test(platforms_test SOURCES clusters_test.cpp fleet_verdict_test.cpp sagemaker_test.cpp
               LIBRARIES psrun_platforms)
