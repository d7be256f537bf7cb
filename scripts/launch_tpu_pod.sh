#!/usr/bin/env bash
# One run on every host of a Cloud TPU pod slice. UNTRIED: it has not met a TPU.
#
#   scripts/launch_tpu_pod.sh NAME ZONE ppo/cartpole-gpu --seeds 1024 --out /mnt/shared/first
#
# Every host needs `pip install '.[tpu]'`, and --out on a shared POSIX file system such as
# Filestore: a run folder needs locks and renames, which a gs:// path lacks. Repeat the line to go on.
set -euo pipefail
if (($# < 3)); then
    echo "Usage: $0 NAME ZONE PRESET|FILE|RUN [arguments of jaxrl train]" >&2
    exit 2
fi
name=$1 zone=$2
shift 2

gcloud compute tpus tpu-vm ssh "$name" --zone "$zone" --worker all \
    --command "python3 -m jaxrl_suite train $(printf '%q ' "$@")--coordinator auto"
