psrun_add_test(psctl_test SOURCES job_client_test.cpp slow_rank_test.cpp stragglers_test.cpp
               LIBRARIES psrun_psctl)
