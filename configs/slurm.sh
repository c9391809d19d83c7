#!/usr/bin/env bash
# A Slurm batch script. Before the time limit the run saves, and the job requeues itself, until the run is done.
#
#   sbatch --nodes=4 configs/slurm.sh train.toml [--set KEY=VALUE]...
#
# A task is a rank. Options given to sbatch override these; on GPU nodes, add --gpus-per-node and
# start as many tasks on a node as it has GPUs. M3D names the program, if it is not on PATH.
# The warning must leave room for one step and a save. For half an hour, give --signal=B:USR1@1800.
#SBATCH --job-name=m3d
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
# shellcheck disable=SC2317  # Traps call the functions.
set -uo pipefail
config=${1:?usage: sbatch slurm.sh train.toml}

# The value of one of `scontrol show job`'s fields.
job_field() { scontrol show job "$SLURM_JOB_ID" | grep -o "\<$1=[^ ]*" | head -n 1 | cut -d = -f 2; }

# Slurm warns a short job as soon as it starts, so such a job first works for half of its time.
on_warning() {
  local end left
  end=$(SLURM_TIME_FORMAT=%s job_field EndTime)
  left=$((${end//[^0-9]/} + 0 - $(date +%s)))
  if ((left > SECONDS && (left <= 660 || SECONDS <= 120))); then
    (sleep $(((left - SECONDS) / 2)) && kill -ALRM $$) &
  else
    stop_ranks
  fi
}

stop_ranks() {
  warned=true
  kill -USR1 "$step" # srun passes it on.
}

step=''
warned=false
trap 'signalled=true; on_warning' USR1
trap 'signalled=true; stop_ranks' ALRM
trap 'signalled=true' TERM # The ranks get it too, and must be given their time to save.

# Some versions of srun do not inherit --cpus-per-task. With SLURM_MPI_TYPE=pmix in the environment
# the ranks use MPI, and without PMI they use Gloo.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=1 "${M3D:-m3d}" run "$config" "${@:2}" &
step=$!
signalled=true
while $signalled; do
  signalled=false
  wait "$step"
  status=$?
done
trap '' USR1 ALRM

requeue() {
  echo "slurm.sh: requeueing job $SLURM_JOB_ID, $1" >&2
  for pause in 10 30 60 0; do # A busy controller may not answer.
    scontrol requeue "$SLURM_JOB_ID" && exit 0
    sleep $pause
  done
  echo "slurm.sh: Slurm does not requeue this job; submit it again to go on" >&2
  exit 1
}

# A job that was cancelled is no longer running, and neither is one that Slurm requeues by itself.
state=$(job_field JobState)
if [[ $state == RUNNING && $(job_field PreemptTime) == [0-9]* ]]; then
  requeue "which was preempted" # To end within the grace time would count as having completed.
elif $warned && ((status == 0)); then
  # m3d has saved at least one new step, since a signal before the first step ends it with another status.
  if [[ ${state:-RUNNING} == RUNNING || $(job_field Reason) == TimeLimit ]]; then
    requeue "whose time is nearly up"
  fi
elif $warned; then
  echo "slurm.sh: the run failed, or its time was up before its first step, so the job is not requeued" >&2
fi
exit "$status"
