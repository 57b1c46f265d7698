# XGBoost's workers meet at a tracker. It runs as the one server, so they find it in ENDPOINTS.
format: 1
server_num: 1
worker_num: 2
command: examples/xgboost_line.py
