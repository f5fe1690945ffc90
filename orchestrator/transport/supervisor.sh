# The shell that runs batches on a node. It leads a process session of its own and reads its orders from standard
# input, so it leaves no file, and no tool can learn rc_mark, which frames the answer.
#
# Descriptors: 3 carries records to the control host, 4 is a tool's standard error, and 9 stays open until the end.
# Before this text come rc_mark, rc_id, rc_grace_s, rc_silence_s and `processes.sh`.

rc_newline='
'
IFS=$rc_newline
exec 3>&1 4>&2 2>/dev/null 9</dev/null

# Every write costs both hosts a packet, so a record may wait in rc_unsaid for the next.
rc_say() { printf '%s%s%s\n' "$rc_unsaid" "$rc_mark" "$1" >&3; rc_unsaid=; }
rc_say_on_both() { rc_say "$1"; printf '%s%s\n' "$rc_mark" "$1" >&4; }

rc_wanted() { [ -e /proc/$$/fd/9 ] && [ -e "/proc/$rc_watchdog/fd/9" ]; }

# NAME PATH. Unlike `command -v`, it never answers with a builtin.
rc_which() {
    case $1 in */*) rc_file=$1; [ -f "$1" ] && [ -x "$1" ]; return ;; esac
    rc_rest=$2:
    while [ -n "$rc_rest" ]; do
        rc_file=${rc_rest%%:*}/$1 rc_rest=${rc_rest#*:}
        [ -f "$rc_file" ] && [ -x "$rc_file" ] && return
    done
    return 1
}

# [export NAME=VALUE]... WORD... Runs what a request needs, without our descriptors. All but quick ones start here.
# Once the connection is gone, SIGPIPE would kill a tool at its first word, before it could tidy up.
rc_start() {
    (
        trap '' PIPE
        export RAILCHECK_SESSION="$rc_id"
        while [ "$1" = export ]; do export "$2"; shift 2; done
        exec "$@" 2>&4 3>&- 4>&- 5>&- 8>&- 9>&-
    )
}

# SECONDS WORD... With no SECONDS it is a quick request, which the control host times. Without `timeout` and a subshell
# it costs a third. It ignores INT and QUIT, and the shell adds a word to its standard error if a signal ends it.
# If it hangs and has cleared its own environment, only the watchdog's last blow ends it.
rc_timed() {
    [ -z "$1" ] || { rc_start "$rc_timeout" -k "$rc_grace_s" "$@"; return; }
    shift
    trap '' PIPE
    RAILCHECK_SESSION=$rc_id "$@" 2>&4 3>&- 4>&- 9>&-
}

# NAME WORD... By its path, which no builtin can stand in for. A batch often runs one program on every port.
rc_quick() {
    if [ "$1" != "$rc_quick_name" ] || [ ! -x "$rc_quick_file" ]; then
        rc_which "$1" "$PATH" || { rc_ending=missing; return; }
        rc_quick_name=$1 rc_quick_file=$rc_file
    fi
    shift
    rc_timed '' "$rc_quick_file" "$@"
}

# NAME PATH WORD...
rc_command() {
    rc_which "$1" "$2" || { rc_ending=missing; return; }
    shift 2
    rc_start "$@"
}

# SECONDS PATH... grep exits with 1 for no line and with 2 for an unreadable file, and neither is a failure here.
rc_read() {
    rc_seconds=$1
    shift
    rc_timed "$rc_seconds" "$rc_grep" -asHZ -d skip -D skip -e '' -- "$@"
    rc_status=$?
    [ $rc_status -le 2 ] || return $rc_status
}

# SECONDS PATH... Prints the paths that exist, an empty one, then where each one leads.
rc_resolve() {
    rc_seconds=$1
    shift
    for rc_path; do [ -e "$rc_path" ] || break; done
    # This copies the whole list for each path.
    [ -e "$rc_path" ] || for rc_path; do
        shift
        [ ! -e "$rc_path" ] || set -- "$@" "$rc_path"
    done
    [ $# -gt 0 ] || return 0
    printf '%s\0' "$@" ''
    rc_timed "$rc_seconds" realpath -mz -- "$@"
}

rc_locate() {
    for rc_name; do
        ! rc_which "$rc_name" "$PATH" || printf '%s\t%s\n' "$rc_name" "$rc_file"
    done
}

# SECONDS PATH TEXT. mktemp makes the file readable by its owner alone.
rc_write() {
    printf %s "$3" | rc_timed "$1" /bin/sh -c '
        trap "exit 1" HUP PIPE TERM
        draft=$(mktemp -- "$1.XXXXXX") || exit
        trap "rm -f -- \"\$draft\"" EXIT
        cat >"$draft" && mv -fT -- "$draft" "$1"' sh "$2"
}

# INDEX WORD... Sets the record rc_end. rc_clock has just been read.
rc_request() {
    rc_index=$1 rc_ending=exited
    shift
    rc_began=$rc_now
    "$@"
    rc_status=$?
    rc_clock
    rc_wanted || rc_ending=stopped
    rc_end="end $rc_index $rc_ending $rc_status $((rc_now - rc_began))"
}

# INDEX WORD... The tool writes straight to the channel, so whatever it left behind must go before the next begins.
# Where nothing was in between, one request starts from the time and the process number at which the last one ended.
# That the first has begun goes without saying.
rc_in_turn() {
    if [ $1 = 0 ] || [ -z "$rc_before" ]; then rc_wanted || return; rc_clock; rc_newest_pid; fi
    [ $1 = 0 ] || rc_say_on_both "begin $1"
    rc_before=$rc_pid
    rc_request "$@"
    if [ $rc_ending != stopped ] && ! rc_tools_since $rc_before; then
        rc_unsaid=$rc_mark$rc_end$rc_newline
        return
    fi
    rc_say "$rc_end"
    rc_before=
    [ $rc_ending = stopped ] || rc_stop_tools
}

# TAG. Sends lines in pieces that a pipe keeps whole: `+` if the line goes on, `.` if it ends, `!` after the last.
# The memory limit is for a tool that never ends its line.
rc_tag() {
    ulimit -v 262144
    awk $rc_awk_options -v tag="$1" '
        {
            size = length($0)
            for (at = 1; size - at >= 2000; at += 2000) { printf "%s", tag "+" substr($0, at, 2000) "\n"; fflush() }
            printf "%s", tag "." substr($0, at) "\n"; fflush()
        }
        END { printf "%s", tag "!\n" }' >&3 || cat >/dev/null
}

# INDEX WORD... The added newline keeps apart output that ends its last line from output that does not.
rc_alongside() {
    {
        {
            rc_wanted && rc_clock && rc_request "$@" && rc_say "$rc_end"
            echo; echo >&4; echo >&8
        } 4>&1 >&5 | rc_tag "2 $1 "
    } 5>&1 | rc_tag "1 $1 "
}

# COUNT. What the tools left behind would hold their pipes open.
rc_after_all() {
    rc_left=$1
    while [ $rc_left -gt 0 ] && read -r rc_; do rc_left=$((rc_left - 1)); done
    ! rc_wanted || rc_stop_tools
}

# PORTS, as hexadecimal alternatives. Connecting to find out would use up a perftest server.
rc_listeners() {
    for rc_line in $(exec grep -hsoE ":($1) [0-9A-F:]+ 0A( +[^ ]+){6}" /proc/net/tcp /proc/net/tcp6); do
        rc_line=${rc_line#:}
        rc_unsaid="$rc_unsaid${rc_mark}listener ${rc_line%% *} ${rc_line##* }$rc_newline"
    done
    rc_say surveyed
}

# It counts its own turns rather than reading a clock, so a node that stalls as a whole is not taken for silence.
rc_watch() {
    trap 'rc_quiet=0' WINCH
    IFS=' ' read -r rc_watchdog rc_ </proc/self/stat
    rc_quiet=0
    while [ $((rc_quiet += 1)) -le 2 ]; do sleep $((rc_silence_s / 2)); done
    exec 9<&-
    rc_stop_tools
    # Again, for a tool that was just starting.
    rc_stop_tools
    kill -s KILL 0
}

rc_beat() { kill -s WINCH "$rc_watchdog" || exit; }

# The input has ended. Should the batch be unable to report, the watchdog ends this wait.
rc_leave() {
    exec 9<&-
    while [ -n "$rc_batch" ] && kill -0 "$rc_batch"; do
        rc_stop_tools
        sleep 0.05
    done
    rc_stop_tools
    kill -s KILL 0
}

rc_need() { rc_which $1 "$PATH" || { echo "$1 is not installed" >&4; exit 127; }; }

rc_batch= rc_unsaid= rc_quick_name= rc_quick_file=
rc_need awk
rc_need sleep
rc_need grep && rc_grep=$rc_file
rc_need timeout && rc_timeout=$rc_file
rc_watch >/dev/null 3>&- 4>&- &
rc_watchdog=$!
trap rc_leave EXIT
rc_say supervising
