# shellcheck shell=sh disable=SC2154
# A worker runs commands one after another. Each request is one line on stdin, a call of sl_run.
#
# Markers, in the command's own streams so that they keep their place among its bytes:
#   R<pid>     ready for a request; whatever came before is not a command's output
#   S          the command is starting        F<errno>  its directory cannot be entered
#   X<status>  it has exited                  B         its input was damaged
#   G          the worker has gone            O<0|1>    whether the memory limit killed it
#
# Descriptors: 3 the link's stderr; 4, 5 and 6, 7 the read and write ends of the command's
# stdout and stderr; 8 its stdin; 9 the supervisor's inbox. The supervisor ends this shell alone with
# TERM, and dismisses it with all its helpers with USR2.

# Input comes as "SIZE\n" and that many bytes; size 0 ends it.
sl_feed() {
	exec <&6 >&7 2>/dev/null 4<&- 5<&- 6<&- 7>&- 8<&- 9>&-
	while read -r sl_size; do
		[ "$sl_size" = 0 ] && return 0
		# dd reads the whole frame before it writes, so a closed pipe (1 or 141) loses no place.
		dd bs="$sl_size" count=1 iflag=fullblock
		case $? in
		0 | 1 | 141) ;;
		*) sl_mark B >&3 && break ;;
		esac
	done
	# The input was cut short, which must not look like its end. Wait to be dismissed.
	exec sleep 2147483647
}

# The relays outlive the supervisor's TERM, and a command's `pkill cat`.
sl_relay() {
	trap '' TERM
	exec cat 2>/dev/null 3>&- 4<&- 5<&- 6>&- 7>&- 9>&-
}

# The monitor outlives the worker. It reports a death that the relays would hide from the client.
sl_monitor() {
	trap '' HUP TERM
	trap sl_discard USR2
	# By exec: for a redirected function call, the shell would keep copies of these open.
	exec <&8 2>/dev/null 8<&- 9>&-
	while read -r sl_line; do :; done
	{ sl_mark G && sl_mark G >&3; } &
	wait
	sl_discard
}

# Then it discards what background children write, or SIGPIPE would kill them.
sl_discard() {
	trap '' USR2
	exec >/dev/null 3>&-
	cat <&4 &
	cat <&5
	wait
	exit
}

# Reap the helpers before going: under a first process that reaps nothing, orphans stay as zombies.
sl_leave() {
	trap '' TERM USR2
	exec 6>&- 7>&- 8<&- 2>/dev/null
	if [ "$sl_busy" ]; then
		# The monitor stays for as long as a background child holds a pipe.
		wait "$sl_stdout_relay" "$sl_stderr_relay" ${sl_feeder:+"$sl_feeder"}
	else
		wait
	fi
	exit
}

sl_exec() {
	exec "$sl_setsid" -- "$@" <&8 2>&7 3>&- 4<&- 5<&- 6>&- 7>&- 8<&- 9>&-
}

# sl_run ID HAS_INPUT, then the arguments of sl_launch
sl_run() {
	sl_id=$1 sl_busy=yes
	if [ "$2" ]; then
		sl_pipe 8
		# From its birth, the feeder must outlive a TERM, or the command would see EOF.
		trap '' TERM
		{ sl_feed & } 6<&0 7>/proc/self/fd/8
		sl_feeder=$!
		trap - TERM
	else
		exec 8</dev/null
	fi
	shift 2
	sl_before_command
	# In the foreground, because & would make the command ignore INT and QUIT.
	(sl_launch "$@" >&6)
	sl_status=$?
	echo "ended $sl_id" >&9
	# Opened afresh, since the command may have left 6 and 7 non-blocking.
	sl_after_command >/proc/self/fd/4
	# In BusyBox the feeder's exit can interrupt a write that waits; a subshell has no children.
	{ sl_mark "X$sl_status" || (sl_mark "X$sl_status"); } >/proc/self/fd/5
	{ sl_mark "X$sl_status" || (sl_mark "X$sl_status"); } >/proc/self/fd/4
	exec 6>&- 7>&- 8<&-
	# This outlasts the command if a background child holds a pipe; the client then dismisses us.
	for sl_pid in "$sl_stdout_relay" "$sl_stderr_relay" $sl_feeder; do
		wait "$sl_pid" || return
	done
}

sl_setsid=$(command -v setsid)
sl_pipe 4
sl_pipe 5
# Our own messages ("Killed") go to the monitor, which learns of our death when they end.
sl_pipe 8
exec 3>&2 2>/proc/self/fd/8
sl_busy=''
trap sl_leave USR2
sl_monitor &
exec 8<&-

while :; do
	sl_busy='' sl_feeder=''
	sl_mark "R$$" >&3
	sl_mark "R$$"
	exec 6>/proc/self/fd/4 7>/proc/self/fd/5
	sl_relay <&4 &
	sl_stdout_relay=$!
	sl_relay <&5 >&3 &
	sl_stderr_relay=$!
	IFS= read -r sl_line || sl_leave
	eval "$sl_line" || exit
done
