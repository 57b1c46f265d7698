#!/bin/bash
# Prints the rows a second that 2 trainers look up and update on 2 servers: through torch RPC, then
# through psrun.torch. The python3 on PATH must have torch.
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

rpc=$(rate rpc --server_num 0 --worker_num 4)
echo "torch RPC  $rpc rows/s"
modes=(async sync)
if [[ -d $build/python/psrun/torch ]]; then modes+=(offload); fi # 0.2.0 has none.
for mode in "${modes[@]}"; do
  ours=$(rate "$mode" --builtin_servers --server_num 2 --worker_num 2)
  printf 'psrun.torch, %s  %d rows/s   %d.%02d times RPC\n' "$mode" "$ours" $((ours / rpc)) $((ours * 100 / rpc % 100))
done
