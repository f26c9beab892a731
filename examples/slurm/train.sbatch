#!/usr/bin/env bash
# Trains until the run has finished, over as many time limits and crashes as that takes.
#   sbatch train.sbatch RUN_DIR --data TEXT --train-iters N --global-batch-size G --micro-batch-size M
#
#SBATCH --job-name=rankwise-train
#SBATCH --ntasks=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

run_dir=${1:?give the run directory, and then the options of rankwise-train}
shift

# SLURM_NTASKS keeps the number from the submission, even after "scontrol update NumTasks".
read -r tasks < <(squeue --noheader --jobs "$SLURM_JOB_ID" --Format NumTasks)
export SLURM_NTASKS=${tasks:-$SLURM_NTASKS}
export SLURM_NPROCS=$SLURM_NTASKS

# scancel, preemption and a requeue send TERM here too. The ranks need the script alive while they save.
trap : TERM

# A rank that exits 75 must not have the others killed, but one that dies must not leave them waiting long.
# pmi2 starts MPICH. For Open MPI, submit with SLURM_MPI_TYPE=pmix in the environment.
srun --kill-on-bad-exit=0 --wait=60 --mpi="${SLURM_MPI_TYPE:-pmi2}" \
    rankwise-train --run-dir "$run_dir" --adlr-autoresume --save-interval-in-mins 30 --keep-last 3 "$@"
code=$?

case $code in
0) echo "finished" ;;
75) echo "stopped and saved; the run has asked for its own requeue, unless it was stopped by hand" ;;
130) echo "interrupted by hand" ;;
*)
    echo "failed with exit code $code"
    rankwise requeue "$run_dir"
    ;;
esac
exit "$code"
