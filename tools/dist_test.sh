#!/usr/bin/env bash
# Usage: tools/dist_test.sh CONFIG CHECKPOINT PROCESSES [flags of test.py]
set -euo pipefail
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    --nproc_per_node="${3:?usage: dist_test.sh CONFIG CHECKPOINT PROCESSES [flags]}" \
    "$(dirname "$0")/test.py" "$1" "$2" --launcher pytorch "${@:4}"
