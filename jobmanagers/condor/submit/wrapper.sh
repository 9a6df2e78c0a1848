# Runs a job on a Unix machine that does not share the head node's files, and tidies the scratch folder afterwards.
# HTCondor then sends back what is left there. HTCondor 25 runs no PostCmd, so this script must wait for the job.
#
# wrapper.py puts the job's command in "$@", and sets the variables that are not set here.
# Every name starts with gridgate_, so that this script does not change one of the job's environment variables.
# scratch_names.py reserves each name that this script makes in the scratch folder.

gridgate_own=$PWD/.gridgate

# Prints "INODE PATH" for each file that passes the given tests of find. It skips paths with control characters.
gridgate_list_files() {
  find . -type f ! -name '_condor_*' ! -name '.*.ad' ! -path '*[[:cntrl:]]*' "$@" -exec ls -i {} + | sed 's/^ *//'
}

gridgate_prepare() (
  export PATH=/usr/bin:/bin LC_ALL=C
  mkdir -p "$gridgate_own/home" "$gridgate_own/tmp"
  # MOUNT_UNDER_SCRATCH puts the job's /tmp in the scratch folder. Move it out of the results; it stays mounted.
  for folder in tmp var/tmp; do
    if [ "$folder" -ef "/$folder" ] && [ -z "$(ls -A "$folder")" ]; then
      mv "$folder" "$gridgate_own/tmp/mounted-$$-${folder%/*}" && rmdir "${folder%/*}"
    fi
  done
  [ -z "$gridgate_sent_program" ] || [ -x "$gridgate_sent_program" ] || chmod +x "$gridgate_sent_program"
  [ -n "$gridgate_drop_inputs" ] || return

  gridgate_list_files >"$gridgate_own/inputs"
  touch "$gridgate_own/started"
  # A changed file is recognised by its later time, so wait until the file system's clock has advanced.
  for pause in 0 0.01 1 2; do
    sleep "$pause"
    touch "$gridgate_own/now"
    [ -z "$(find "$gridgate_own/now" -newer "$gridgate_own/started")" ] || return
  done
  rm "$gridgate_own/inputs"
)

gridgate_tidy() (
  export PATH=/usr/bin:/bin LC_ALL=C
  # Remove the inputs that did not change, because the head node has them. If a folder is renamed, the files in it keep
  # their times, so the inode and the path must both be the same as before.
  [ ! -e "$gridgate_own/inputs" ] || gridgate_list_files ! -cnewer "$gridgate_own/started" |
    sort - "$gridgate_own/inputs" | uniq -d | cut -d ' ' -f 2- | tr '\n' '\000' | xargs -0 rm -f
  # HTCondor fails on a file or folder that it cannot read.
  unsendable=$(find . -type d ! -perm -700 -exec chmod u+rwx {} \; -o -type f ! -perm -400 -exec chmod u+r {} + \
    -o \( -type p -o -type l \) -print)
  [ ! -e "$gridgate_own/not-started" ] || : >.gridgate-not-started
  rm -rf "$gridgate_own"
  [ -n "$gridgate_returns_everything" ] && [ -n "$unsendable" ] || return
  # HTCondor cannot send a pipe, and it sends a link only as a copy of a plain file. So list the links for returned.py
  # to make again. All copies of a job return to one folder, so each list needs its own name.
  find . -type p -exec rm -f {} + -o -type l -exec sh -c '
    list=$(mktemp .gridgate-links.XXXXXXXXXX)
    for link; do
      target=$(readlink "$link")
      # A link into the scratch folder becomes relative.
      for top in "$_CONDOR_SCRATCH_DIR" "$(pwd -P)"; do
        case $target/ in "$top"/*)
          target=$(dirname "$link" | sed "s|/[^/]*|/..|g")${target#"$top"}
          target=${target#./}
        esac
      done
      # A file elsewhere on this machine comes back as a copy.
      case $target in /*) [ ! -f "$link" ] || continue ;; esac
      printf "%s\000%s\000" "$link" "$target" >>"$list" && rm "$link"
    done' sh {} +
)

# Waits, for up to a minute, until HTCondor has read all of stdout and stderr. If it streams them, it drops whatever is
# still in the pipes when this script ends. Linux tells how much that is through FIONREAD, and macOS as the size.
gridgate_flush() (
  export PATH=/usr/bin:/bin LC_ALL=C
  unset PERL5OPT PERL5LIB
  perl -e '
    sub unread { my $bytes = pack "i", 0; ioctl $_[0], 0x541B, $bytes; -s $_[0] || unpack "i", $bytes }
    select undef, undef, undef, 0.005 while time < $^T + 60 && grep { -p $_ && unread $_ } *STDOUT, *STDERR
  ' 2>&9
)

# Passes a signal on to the job, which may not have written its process id yet.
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

# This command starts the job, or records that it could not. If exec fails, dash runs the trap and bash the next line.
set -- /bin/sh -c '
  echo $$ >"$0/pid"
  gridgate_failed() { : >"$0/not-started"; }
  trap gridgate_failed EXIT
  ! command -v shopt >/dev/null || shopt -s execfail
  exec "$@" <&8 2>&9 8<&- 9>&-
  gridgate_failed' "$gridgate_own" "$@"
# dash makes a background command ignore these two signals. Undo that, if this machine's env can.
! /usr/bin/env --default-signal=INT,QUIT >/dev/null || set -- /usr/bin/env --default-signal=INT,QUIT "$@"

gridgate_signals='HUP INT QUIT TERM USR1 USR2 ALRM TSTP XCPU'
for gridgate_signal in $gridgate_signals; do
  trap "gridgate_forward $gridgate_signal" "$gridgate_signal"
done
# Exit code 137 and signal 9 give the same status. A shell prints a message only for the signal, so keep the message.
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
! command -pv perl >/dev/null || gridgate_flush
if [ -n "$gridgate_killed" ]; then
  trap - $gridgate_signals
  ulimit -c 0
  kill "-$((gridgate_status - 128))" $$
fi
exit "$gridgate_status"
