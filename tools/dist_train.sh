#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG PROCESSES [flags of train.py]
# For several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail
# After SIGTERM, the ranks finish the iteration and save. The launcher would kill them after 30 s.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT="${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-3600}"
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    --nproc_per_node="${2:?usage: dist_train.sh CONFIG PROCESSES [flags]}" \
    "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
