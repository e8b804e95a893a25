#!/usr/bin/env bash
# The GPU tests, then the benchmark's main rows. Further arguments go to `advstyle benchmark`.
set -euo pipefail
cd "$(dirname "$0")/.."
python="${PYTHON:-python}"
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
"$python" -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No GPU found.')"
"$python" -m pytest -m gpu --numprocesses logical --maxprocesses 12 --dist worksteal
"$python" -m mmseg_advstyle benchmark --backbones r50 --crops 768 \
    --parts step,small,load,evaluate "$@"
