#!/bin/bash -p
# The batch script of every job. The job's own text is data in FOLDER, and is never read as shell.
#
#   wrapper.sh FOLDER SLURM_BIN_DIR COPIES [PLATFORM NODES]... PLATFORM
#
# It has the job's environment, so its variables have a prefix and it does not rely on PATH.
gridgate_folder=$1 gridgate_bin=$2 gridgate_copy=0 gridgate_id=$SLURM_JOB_ID
(($3 == 1)) || gridgate_copy=$SLURM_ARRAY_TASK_ID gridgate_id=$SLURM_ARRAY_JOB_ID
gridgate_record=$gridgate_folder/record.$gridgate_copy
shift 3

# The record is also the claim. If Slurm has the job twice, or starts it again, only the first start gets past this.
set -o noclobber
[[ ! -e $gridgate_folder/cancelled ]] &&
  printf 'start %s %(%s)T %s\n' "$gridgate_id" -1 "$SLURM_JOB_NODELIST" >"$gridgate_record" ||
  kill -KILL $$
set +o noclobber
trap 'echo terminated >>"$gridgate_record"' TERM
trap : HUP INT QUIT USR1 USR2

while (($# > 1)); do
  [[ $'\n'$("$gridgate_bin/scontrol" show hostnames "$2")$'\n' == *$'\n'$SLURMD_NODENAME$'\n'* ]] && break
  shift 2
done
gridgate_words=()
while IFS= TMOUT=0 read -r -d '' gridgate_word; do
  gridgate_words+=("$gridgate_word")
done <"$gridgate_folder/command.$1" || kill -KILL $$

gridgate_run() { # COPY_SUFFIX DIRECTORY STDIN STDOUT STDERR CPU_SECONDS PROGRAM ARGUMENT...
  local gridgate_out=$4 gridgate_err=$5
  trap 'echo "unstarted $?" >>"$gridgate_record"' EXIT
  [[ -z $1 || $4 == /dev/null ]] || gridgate_out+=$gridgate_copy
  [[ -z $1 || $5 == /dev/null ]] || gridgate_err+=$gridgate_copy
  # Slurm would run the job in /tmp if its directory were missing.
  cd -- "$2" && : >"$gridgate_out" && : >"$gridgate_err" && exec <"$3" >>"$gridgate_out" 2>>"$gridgate_err" || exit 1
  [[ -z $6 ]] || { ulimit -S -t "$6" && ulimit -H -t $(($6 + 10)); }
  export SLURM_SUBMIT_DIR=$2
  # Only a new shell can go on after a failed exec.
  exec /bin/bash -p -O execfail -c 'exec -- "$@"; echo "unstarted $?" >>"$0"' "$gridgate_record" "${@:7}"
}

# What the shell says goes into the record: why the job could not start, or that a signal killed it.
{ (gridgate_run "${gridgate_words[@]}"); } 2>>"$gridgate_record"
gridgate_status=$?
{
  times
  printf 'end %s %(%s)T\n' "$gridgate_status" -1
} >>"$gridgate_record"
# Slurm samples memory, so it knows nothing of a short job.
if ((SECONDS > 1)); then
  echo "memory $("$gridgate_bin/sstat" -nP --noconvert -o MaxRSS -j "$SLURM_JOB_ID.batch")" >>"$gridgate_record"
fi
exit $gridgate_status
