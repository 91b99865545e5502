# shellcheck shell=sh disable=SC2154,SC2086
# The main process of a task's container. "$@" is the command, so no quoting in it can break this script.
# wrapper.py sets _origin, _agent, _limit, _grace, _linger, _alone, _kept and _secrets first, and drops comments and
# indentation. It must run in dash, bash and busybox. It needs no program except sleep and one HTTP client, and the
# usual tools to keep a log.
exec 2>&1
_token=$RPCTL_TASK_TOKEN _pod=$_origin/v2/pods/$RUNPOD_POD_ID _json='Content-Type: application/json'

# Each client takes a method, a path under the pod's URL and a body. Any process can read another's arguments,
# so the key stays out of them where the client allows.
_curl() {
  printf 'header="Authorization: Bearer %s"\n' "$RUNPOD_API_KEY" |
    curl -q -K - -fsS -m 10 -o /dev/null -A "$_agent" -X "$1" -H "$_json" ${3:+-d} $3 "$_pod$2"
}
_python3() {
  python3 -I -c 'import os, sys, urllib.request as r
sys.tracebacklimit = 0
method, url, body, agent = sys.argv[1:]
headers = {"Authorization": "Bearer " + os.environ["RUNPOD_API_KEY"], "User-Agent": agent}
headers["Content-Type"] = "application/json"
r.urlopen(r.Request(url, body.encode() or None, headers, method=method), timeout=10)' "$1" "$_pod$2" "$3" "$_agent"
}
_wget() {
  _header="Authorization: Bearer $RUNPOD_API_KEY"
  if wget --version >/dev/null 2>&1; then
    # GNU wget reads no pipe, so it gets a private file. With every disk full, removing the pod matters more.
    _auth=--header=$_header
    for _dir in "${TMPDIR:-/tmp}" /dev/shm; do
      _rc=$_dir/.rpctl-$_token
      (umask 077; echo "header=$_header" >"$_rc") 2>/dev/null && _auth=--config=$_rc && break
    done
    wget "$_auth" -nv -t 1 -T 10 -O /dev/null -U "$_agent" --method="$1" --header="$_json" \
      ${3:+--body-data=$3} "$_pod$2"
  else
    # The wget of busybox cannot send DELETE, and takes headers only as arguments. Not every build has -T.
    [ "$1" = DELETE ] && set -- POST /action '{"action":"terminate"}'
    wget -q -O /dev/null -U "$_agent" --header="$_header" --header="$_json" ${3:+--post-data=$3} "$_pod$2" &
    _request=$!
    (sleep 10; kill "$_request") >/dev/null 2>&1 &
    wait "$_request"
  fi
}
# One client can be broken, for example by missing certificates, while the next works.
_ask() {
  # A proxy of the task's may not run before or after its command.
  unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
  for _client in curl python3 wget; do
    command -v "$_client" >/dev/null && "_$_client" "$@" && return
  done
  return 1
}
# Prints why the pod will not be able to remove itself, and fails. Any answer shows that a client works, even a refusal.
# No answer proves nothing, because the network may come back long before the command ends.
_check_removal() {
  if ! { command -v curl || command -v python3 || command -v wget; } >/dev/null; then
    _said="The image has no curl, wget or python3."
  elif ! { [ "$RUNPOD_API_KEY" ] && [ "$RUNPOD_POD_ID" ]; }; then
    _said="Runpod gave the pod no key of its own."
  else
    _said=$(_ask GET '' '' 2>&1) && return
    case $_said in
      *"returned error"* | *"HTTP Error"* | *"ERROR "[45]* | *"Authentication Failed"*) return 0 ;;
      *ertificate*) _said="The image has no certificates that let it reach Runpod's API." ;;
      *) echo "RPCTL_TASK_OFFLINE $_token"; return ;;
    esac
  fi
  echo "$_said RPCTL_TASK_STAYS $_token"
  return 1
}

# Writes the end of the log to the volume, masked, in two files of at most 8 MB. Others can read a volume, and it
# outlives the pod. The token parts the secrets, and each line of one is masked by itself unless it is too short to tell
# anything. mawk waits for a full buffer unless it is interactive.
_write_log() {
  export _secrets _token _run LC_ALL=C
  awk -Winteractive 'BEGIN {
    file = ENVIRON["_run"] ".log"
    values = split(ENVIRON["_secrets"], value, ENVIRON["_token"])
    for (i = 1; i <= values; i++) {
      rows = split(value[i], row, "\n")
      for (j = 1; j <= rows; j++) {
        gsub(/^[ \t]+|[ \t\r]+$/, "", row[j])
        if (length(row[j]) >= (rows > 1 ? 8 : 4)) secret[++n] = row[j]
      }
    }
  }
  {
    line = $0
    for (i = 1; i <= n; i++) {
      for (head = ""; at = index(line, secret[i]); line = substr(line, at + length(secret[i])))
        head = head substr(line, 1, at - 1) "(secret)"
      line = head line
    }
    if (length(line) > 1e6) line = substr(line, length(line) - 999998)
    print line >>file
    fflush(file)
    if ((size += length(line) + 1) > 7e6) {
      close(file)
      size = system("mv -f \"$_run.log\" \"$_run.old\"")
    }
  }'
}
# The pod's own log gets every byte at once. The command would die with these processes, so they ignore signals, and go
# on without the files if the volume is full.
_keep_log() {
  trap '' HUP INT TERM
  tee /dev/fd/4 4>&1 >&3 | { _write_log; cat; } >/dev/null
} 3>&1 2>/dev/null
# Removes the oldest files of all runs beyond 200 MB. Each counts for 64 KB more, which also limits their number.
_prune() {
  _total=0
  LC_ALL=C ls -lnt "$_kept" | while read -r _mode _links _user _group _size _name; do
    case $_name in *.log | *.old | *.exit | *.result) _total=$((_total + _size + 65536)) ;; *) continue ;; esac
    [ "$_total" -gt 200000000 ] && rm -f "$_kept/${_name##* }"
  done
}
_can_keep_log() {
  for _tool in awk cat mkfifo mv rm tee; do command -v "$_tool" >/dev/null || return; done
  mkfifo "$_scratch.pipe"
}
_keep_exit_code() {
  [ "$_run" ] && echo "$_token $1" >"$_run.exit"
} 2>/dev/null

# Gives rpctl time to read the exit code, and then removes the pod. A stopped pod still pays for its disk and can
# no longer delete itself, so a stop comes only after several deletes have failed.
_leave() {
  sleep "$_linger"
  [ "$RUNPOD_API_KEY" ] && [ "$RUNPOD_POD_ID" ] || return
  _round=1
  until _ask DELETE '' ''; do
    [ "$_round" -ge 5 ] && _ask POST /action '{"action":"stop"}' && return
    if [ "$_round" -lt 10 ]; then sleep 3; else sleep 60; fi
    _round=$((_round + 1))
  done
}

# Adds every process under this script to _found, except the watchdog's and the log's. A process group would not do,
# because a shell with no terminal makes none, and the command's children can leave theirs.
_find() {
  _more=1
  while [ "$_more" ]; do
    _more=
    for _stat in /proc/[0-9]*/stat; do
      read -r _line <"$_stat" || continue
      _pid=${_line%% *} _line=${_line##*) ? }
      case " $$ $_self $_keeper$_found " in *" $_pid "*) continue ;; esac
      case " $$$_found " in *" ${_line%% *} "*) _found="$_found $_pid" _more=1 ;; esac
    done
  done
}
_any_left() {
  for _pid in $_found; do kill -0 "$_pid" && return; done
  return 1
}
# Ends the command when its time is up. It removes the pod itself, because a command that is stuck in a driver
# survives even KILL.
_watchdog() {
  sleep "$_limit" || exit
  trap '' TERM
  _leave &
  echo "RPCTL_TASK_TIMEOUT $_token"
  exec 2>/dev/null
  _keep_exit_code 124 &
  _found=
  read -r _self _line </proc/self/stat
  _find
  kill -TERM $_found
  while [ "$_grace" -gt 0 ] && _any_left; do sleep 1; _grace=$((_grace - 1)); done
  _find
  kill -KILL $_found
  exit 124
}

# Runpod starts a container again when it exits. The line that an earlier start left in this file makes the script
# repeat its exit code instead of the command. A restart can wipe the container's disk, so a volume comes first.
for _dir in "$RPCTL_TASK_DIR" "${TMPDIR:-/tmp}" /var/tmp /dev/shm .; do
  _file=$_dir/.rpctl-tasks
  [ -d "$_dir" ] && (true >>"$_file") 2>/dev/null && break
done
_begun='' _code='' _late='' _dog='' _run='' _keeper=''
while read -r _earlier _verdict; do [ "$_earlier" = "$_token" ] && _begun=1 _code=$_verdict; done <"$_file"

for _dir in "${TMPDIR:-/tmp}" /var/tmp /dev/shm "$PWD"; do [ -d "$_dir" ] && [ -w "$_dir" ] && break; done
_scratch=$_dir/.rpctl-$_token _kept=${_kept:+$RPCTL_TASK_DIR/$_kept}
unset RPCTL_TASK_SCRIPT RPCTL_TASK_TOKEN RPCTL_TASK_DIR RPCTL_TASK_SECRETS
[ "$_kept" ] && [ "$RUNPOD_POD_ID" ] && { mkdir -p "$_kept" && _run=$_kept/$RUNPOD_POD_ID && _prune; } 2>/dev/null
if [ "$_run" ] && _can_keep_log 2>/dev/null; then
  _keep_log <"$_scratch.pipe" &
  _keeper=$!
  exec >"$_scratch.pipe" 2>&1
  rm -f "$_scratch.pipe"
fi

if [ "$_begun" ]; then
  [ "$_code" ] || echo "The container was restarted while the command ran, so it is not run again."
else
  echo "$_token" >>"$_file"
  _keep_exit_code ''
  # Nobody would remove the pod of a detached run, so its command is not started.
  ! _check_removal && [ "$_alone" ] && while sleep 3600; do :; done
  echo "RPCTL_TASK_START $_token"
  if [ "$_limit" -gt 0 ]; then
    _watchdog &
    _dog=$!
  fi
  # The command stays in the foreground, since a shell makes a background command ignore Ctrl-C's signal.
  (
    export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}"
    [ "${RPCTL_TASK_RUNPOD_API_KEY+set}" ] && export RUNPOD_API_KEY="$RPCTL_TASK_RUNPOD_API_KEY"
    [ "${RPCTL_TASK_RUNPOD_POD_ID+set}" ] && export RUNPOD_POD_ID="$RPCTL_TASK_RUNPOD_POD_ID"
    unset RPCTL_TASK_RUNPOD_API_KEY RPCTL_TASK_RUNPOD_POD_ID
    [ "$RPCTL_TASK_INPUT" ] && export RPCTL_TASK_RESULT="$_token $_scratch.result"
    "$@"
  )
  _code=$?
  if [ "$_dog" ]; then
    { kill "$_dog"; wait "$_dog"; } 2>/dev/null
    [ $? = 124 ] && _late=1 _code=124
  fi
  echo "$_token $_code" >>"$_file"
  if [ -f "$_scratch.result" ]; then
    [ "$_run" ] && cat "$_scratch.result" >"$_run.result"
    # Each block is one line. The log takes 2,000 of them, and the rest of a result is only on the volume.
    dd if="$_scratch.result" bs=2000 count=2000 || while read -r _line; do echo "$_line"; done <"$_scratch.result"
  fi 2>/dev/null
fi
_keep_exit_code "${_code:-125}"
printf '\nRPCTL_TASK_EXIT %s %s\n' "$_token" "${_code:-125}"
[ "$_late" ] || _leave
while sleep 3600; do :; done
