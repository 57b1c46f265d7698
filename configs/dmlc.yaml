# A ps-lite or MXNet job: psrun adds the scheduler. Put your program in `command`.
format: 1
framework: dmlc
server_num: 2
worker_num: 3
command: examples/dmlc_roll_call.py
