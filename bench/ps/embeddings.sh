#!/bin/bash
# Prints the rows a second that 2 trainers look up and update on 2 servers: in the peers' ways, then
# through psrun.torch. The python3 on PATH must have torch and Ray.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
build=${PSRUN_BUILD_DIR:-$here/../../build}
logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT
export PYTHONPATH=$build/python:$here OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo TP_SOCKET_IFNAME=lo
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_TMPDIR=$logs

# show LABEL PROGRAM WAY FLAG...
show() {
  "$build/bin/psrun" --framework torch --log_dir "$logs/$3" --console none --print_config false \
    --log_level error "${@:4}" "$here/$2" "$3"
  awk -F= -v label="$1" '/^rows\/s=/ { sum += $2 } END { print label "  " sum " rows/s" }' \
    "$logs/$3"/workerlog.*
}
peer() { show "$1" embedding_peers.py "$2" --server_num 0 --worker_num "$3"; }
ours() { show "$1" embedding_steps.py "$2" --builtin_servers --server_num 2 --worker_num 2; }

peer 'torch RPC' rpc 4
ours 'psrun.torch, async' async
ours 'psrun.torch, sync' sync
if [[ ! -d $build/python/psrun/torch ]]; then exit; fi # 0.2.0 runs only those three.
ours offload offload
peer 'Ray actors' ray 1
peer 'a table in each trainer' local 2
ours '26 fields in one table' fields
ours '26 tables' tables
ours '26 tables, with fetch' fetched
