psrun_add_test(ps_sim_test SOURCES job.cpp memory_disk.cpp placer.cpp processes.cpp saves_test.cpp
  teams_test.cpp updates_test.cpp LIBRARIES psrun_ps)
target_compile_options(ps_sim_test PRIVATE -O1)
