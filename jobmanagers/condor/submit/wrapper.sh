# Runs a job on a Unix machine that does not share the head node's files, and tidies the scratch folder afterwards.
# HTCondor then sends back all that is left there. HTCondor 25 runs no PostCmd, so this script outlives the job.
#
# wrapper.py puts the job's command in "$@", and sets gridgate_drop_inputs and gridgate_checkpoint_code.
# Every name starts with gridgate_, because a name that the job's environment has too would change it.

gridgate_own=$PWD/.gridgate

gridgate_prepare() (
  PATH=/usr/bin:/bin
  mkdir -p "$gridgate_own/home" "$gridgate_own/tmp"
  # MOUNT_UNDER_SCRATCH keeps the job's /tmp in its working directory. The mount follows the folder when that moves.
  for folder in tmp var/tmp; do
    if [ "$folder" -ef "/$folder" ] && [ -z "$(ls -A "$folder")" ]; then
      mv "$folder" "$gridgate_own/tmp/mounted-$$-${folder%/*}" && rmdir "${folder%/*}"
    fi
  done
  [ -z "$gridgate_sent_program" ] || chmod +x "$gridgate_sent_program"
  [ -n "$gridgate_drop_inputs" ] || return

  find . -type f ! -name '_condor_*' ! -name '.*.ad' -print0 >"$gridgate_own/inputs"
  touch "$gridgate_own/started"
  # A change shows only if it has a later time, so wait until the file system's clock has moved on.
  for pause in 0 0.01 1 2; do
    sleep "$pause"
    touch "$gridgate_own/now"
    [ -z "$(find "$gridgate_own/now" -newer "$gridgate_own/started")" ] || return
  done
  rm "$gridgate_own/inputs"
)

gridgate_tidy() (
  PATH=/usr/bin:/bin
  # The head node already has the inputs that the job did not change.
  xargs -0 sh -c 'find "$@" -prune -type f ! -cnewer "$0" -exec rm -f {} +' "$gridgate_own/started" <"$gridgate_own/inputs"
  find . -type d ! -perm -700 -exec chmod u+rwx {} \; -o -type f ! -perm -400 -exec chmod u+r {} +
  [ ! -e "$gridgate_own/not-started" ] || : >.gridgate-not-started
  rm -rf "$gridgate_own"
  # HTCondor can send no pipe, and a link only as a copy of a plain file. The head node makes these links again.
  find . -type p -exec rm -f {} + -o -type l -exec sh -c '
    for link; do
      target=$(readlink "$link")
      case $target in /*) [ ! -f "$link" ] || continue ;; esac
      printf "%s\000%s\000" "$link" "$target" >>.gridgate-links && rm "$link"
    done' sh {} +
)

gridgate_forward() {
  gridgate_interrupted=yes
  [ -s "$gridgate_own/pid" ] || command -p sleep 1
  read -r gridgate_pid <"$gridgate_own/pid" && kill -s "$1" "$gridgate_pid"
}

exec 8<&0 9>&2 2>/dev/null
gridgate_prepare
# HTCondor sets HOME to the home of the account that runs the job, which this machine may not have.
[ -d "$HOME" ] && [ -w "$HOME" ] || export HOME="$gridgate_own/home"
[ ! "$TMPDIR" -ef . ] || export TMPDIR="$gridgate_own/tmp" TMP="$gridgate_own/tmp" TEMP="$gridgate_own/tmp"

# This starts the job. After a failed exec, dash runs the trap and bash goes on to the next line.
set -- /bin/sh -c '
  echo $$ >"$0/pid"
  gridgate_failed() { : >"$0/not-started"; }
  trap gridgate_failed EXIT
  ! command -v shopt >/dev/null || shopt -s execfail
  exec "$@" <&8 2>&9 8<&- 9>&-
  gridgate_failed' "$gridgate_own" "$@"
# In the background, dash ignores these two signals for good, and the job would inherit that.
! /usr/bin/env --default-signal=INT,QUIT /bin/sh -c : || set -- /usr/bin/env --default-signal=INT,QUIT "$@"

gridgate_signals='HUP INT QUIT TERM USR1 USR2 ALRM TSTP XCPU'
for gridgate_signal in $gridgate_signals; do
  trap "gridgate_forward $gridgate_signal" "$gridgate_signal"
done
# Exit code 137 and death by signal 9 have the same status. Only for the signal does a shell print a message.
(
  trap : $gridgate_signals
  exec 2>"$gridgate_own/killed"
  "$@"
  exit $?
) &
gridgate_interrupted=yes
while [ -n "$gridgate_interrupted" ]; do
  gridgate_interrupted=
  wait $!
  gridgate_status=$?
done

# After a checkpoint, HTCondor starts the job again in this folder.
[ "$gridgate_status" != "$gridgate_checkpoint_code" ] || exit "$gridgate_status"
gridgate_killed=
[ "$gridgate_status" -le 128 ] || [ ! -s "$gridgate_own/killed" ] || gridgate_killed=yes
trap '' $gridgate_signals
gridgate_tidy
if [ -n "$gridgate_killed" ]; then
  trap - $gridgate_signals
  ulimit -c 0
  kill "-$((gridgate_status - 128))" $$
fi
exit "$gridgate_status"
