psrun_add_test(platforms_test SOURCES clusters_test.cpp login_queue_test.cpp
                                      sagemaker_test.cpp slots_test.cpp
               LIBRARIES psrun_platforms)
