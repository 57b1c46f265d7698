#!/bin/bash
# Prints the rows a second that 2 trainers look up and update on 2 servers: through torch RPC, then
# through psrun.torch. The python3 on PATH must have torch.
# Usage: bench/ps/embeddings.sh [ROUNDS]
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
build=${PSRUN_BUILD_DIR:-$here/../../build}
logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT
export PYTHONPATH=$build/python OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo TP_SOCKET_IFNAME=lo

# rate WAY FLAG...
rate() {
  "$build/bin/psrun" --framework torch --log_dir "$logs" --console none --print_config false \
    --log_level error "${@:2}" "$here/embedding_steps.py" "$1" || exit
  awk -F= '/^rows\/s=/ { sum += $2 } END { print sum }' "$logs"/workerlog.*
}

for _ in $(seq "${1:-3}"); do
  rpc=$(rate rpc --server_num 0 --worker_num 4)
  printf 'torch RPC %7d' "$rpc"
  for mode in async sync; do
    ours=$(rate "$mode" --builtin_servers --server_num 2 --worker_num 2)
    printf '   %s %7d (%d.%02d times)' "$mode" "$ours" $((ours / rpc)) $((ours * 100 / rpc % 100))
  done
  echo
done
