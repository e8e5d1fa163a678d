#!/bin/bash
#SBATCH --nodes=1 --gpus-per-node=8
set -euo pipefail
HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
source "$HERE/site.env"
source ~/venv/bin/activate

usage() { echo "usage: $0 [--tp N]" >&2; exit 1; }
log() { printf '%s %s\n' "$(date +%T)" "$*"; }

GPUS=${GPUS:-8}
DRAFTS=5
while [[ $# -gt 0 ]]; do
  case "$1" in
    --gpus) GPUS="$2"; shift 2 ;;
    -h|--help) usage ;;
    *) echo "unknown: $1"; exit 1 ;;
  esac
done
[ -d "$WEIGHTS" ] || { log "no weights"; exit 1; }
if ! command -v vllm >/dev/null 2>&1; then
  pip install vllm
fi
trap 'pkill -f "vllm serve"' EXIT

declare -A CONTEXT=([short]=32768 [long]=$((256 * 1024)))
SPEC=$(cat <<JSON
{"method": "dspark",
 "num_speculative_tokens": $DRAFTS}
JSON
)
ARGS=(
  --host 0.0.0.0  # all interfaces
  --max-model-len "${CONTEXT[$PROFILE]}"
)
if (( GPUS > 4 )); then
  ARGS+=(--data-parallel-size $((GPUS / 4)) --enable-expert-parallel)
fi
[[ -n "${API_KEY:-}" ]] && ARGS+=(--api-key "$API_KEY")
if nvidia-smi | grep -q H100; then PORT=8001; else PORT=8000; fi

serve() {
  local tp=$1; shift
  log "starting vllm serve on $PORT"
  srun --ntasks=1 numactl --interleave=all vllm serve "$WEIGHTS" -tp "$tp" --port $PORT \
    --speculative-config "$SPEC" "$@" > "logs/$SLURM_JOB_ID-server.log" 2>&1 &
}
serve 4 "${ARGS[@]}"
until curl -sf "localhost:$PORT/health"; do sleep 5; done
for n in 1 8 64; do
  vllm bench serve --model "$WEIGHTS" --max-concurrency $n
done
