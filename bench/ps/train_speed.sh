#!/bin/bash
# Prints train's rows a second, the median of five epochs, for 1, 2 and 4 trainers and 2 servers.
# Usage: bench/ps/train_speed.sh PSRUN [train's flags]
set -euo pipefail

psrun=${1:?give the path of psrun}
shift
logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

for mode in sync async; do
  for trainers in 1 2 4; do
    "$psrun" --server_num 2 --worker_num "$trainers" --log_dir "$logs" --console none \
      --print_config false --log_level error train --mode "$mode" --epochs 5 "${@:---rows=300000}"
    median=$(sed -n 's|.* rows/s=||p' "$logs/workerlog.0" | sort -n | sed -n 3p)
    echo "$mode, $trainers trainers  $median rows/s"
  done
done
