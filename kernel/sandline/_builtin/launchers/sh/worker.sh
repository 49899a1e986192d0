# shellcheck shell=sh disable=SC2154,SC2034,SC2016
# A worker runs commands one after another. Each request is one line on stdin: a call of sl_run.
# Given, besides what launch.sh needs: sl_setsid (the program that starts every command).
#
# It reports through markers, which it writes into the command's streams to keep them in order:
#   R<pid>     ready for a request; whatever came before is not a command's output
#   S          the command is starting        F<errno>  its directory cannot be entered
#   X<status>  it has exited                  B         its input was damaged
#   G          the worker has died            O<0|1>    whether the memory limit killed it
#
# It has three kinds of helper. A relay copies one output stream to the client. The feeder unpacks
# the framed input. The monitor reports the worker's death.
#
# Descriptors: 3 is the connection's stderr. 4 and 5 are the read ends of the command's stdout and
# stderr, 6 and 7 their write ends, and 8 is its stdin. 9 is the supervisor's inbox.
# The supervisor sends TERM to kill only this shell, and USR2 to dismiss it and its helpers.

# Input comes as "SIZE\n" and that many bytes; size 0 ends it.
sl_feed() {
	exec <&6 >&7 2>/dev/null 4<&- 5<&- 6<&- 7>&- 8<&-
	while read -r sl_size; do
		[ "$sl_size" = 0 ] && return 0
		# `command eval` survives a fork that fails. dd reads the whole frame before it writes, so we
		# stay in step if it fails because the command has exited and the worker has closed the pipe.
		command eval 'dd bs="$sl_size" count=1 iflag=fullblock'
		case $? in
		0) ;;
		1 | 141) [ ! -p "/proc/$$/fd/8" ] ;;
		*) false ;;
		esac || { sl_mark B >&3 && break; }
		echo "fed $sl_id" >&9
	done
	# The input was cut short. Hold stdin open until dismissed, so the command does not see EOF.
	exec sleep 2147483647 9>&-
}

# The relays ignore TERM, to survive the supervisor's and a command's `pkill cat`.
sl_relay() {
	trap '' TERM
	exec cat 2>/dev/null 3>&- 4<&- 5<&- 6>&- 7>&- 9>&-
}

sl_is_alive() {
	[ -e "/proc/$1/exe" ]
}

# Also replaces a relay that was killed while the worker was idle.
sl_start_relays() {
	sl_is_alive "$sl_stdout_relay" || { sl_relay <&4 & sl_stdout_relay=$!; }
	sl_is_alive "$sl_stderr_relay" || { sl_relay <&5 >&3 & sl_stderr_relay=$!; }
}

# Exits if input or output may have been lost, since the command's status would then mislead.
sl_check_helpers() {
	sl_is_alive "$sl_stdout_relay" && sl_is_alive "$sl_stderr_relay" || exit
	if [ "$sl_feeder" ] && ! sl_is_alive "$sl_feeder"; then
		wait "$sl_feeder" || exit
		sl_feeder=''
	fi
}

# The relays keep the connection open if the worker dies, so the monitor has to report that.
sl_monitor() {
	trap '' HUP TERM
	trap sl_discard USR2
	# Use exec, because redirecting the function call would keep copies of these open.
	exec <&8 2>/dev/null 8<&- 9>&-
	while read -r sl_line; do :; done
	command eval 'sl_report_death &' || sl_report_death
	wait
	sl_discard
}

sl_report_death() {
	sl_mark G && sl_mark G >&3
}

# Afterwards, the monitor discards what background processes write, to spare them SIGPIPE.
sl_discard() {
	trap '' USR2
	# Resume the worker's su, which stops whenever the worker does. The supervisor may not signal su.
	kill -CONT 0
	exec >/dev/null 3>&-
	cat <&4 &
	cat <&5
	wait
	exit
}

# Reap the helpers before exiting, in case PID 1 does not reap orphans.
sl_leave() {
	trap '' TERM USR2
	exec 6>&- 7>&- 8<&- 2>/dev/null
	if [ "$sl_busy" ]; then
		# The monitor stays for as long as a background process holds a pipe.
		wait "$sl_stdout_relay" "$sl_stderr_relay" ${sl_feeder:+"$sl_feeder"}
	else
		wait
	fi
	exit
}

sl_exec() {
	exec "$@" <&8 2>&7 3>&- 4<&- 5<&- 6>&- 7>&- 8<&- 9>&-
}

# sl_run ID HAS_INPUT TIMEOUT, then the arguments of sl_launch
sl_run() {
	# If setsid has been removed, its status of 127 would pass for the command's.
	command -v "$sl_setsid" >/dev/null || exit
	sl_start_relays
	sl_id=$1 sl_timeout=$3 sl_helpers="$$ $sl_stdout_relay $sl_stderr_relay" sl_busy=yes
	if [ "$2" ]; then
		sl_pipe 8
		# The feeder must ignore TERM from the moment it forks, or the command could see EOF.
		trap '' TERM
		{ sl_feed & } 6<&0 7>/proc/self/fd/8
		sl_feeder=$!
		trap - TERM
	else
		exec 8</dev/null
	fi
	shift 3
	sl_before_command
	# In the foreground, because & would make the command ignore INT and QUIT.
	(sl_launch "$@" >&6)
	sl_status=$?
	sl_ended
	sl_check_helpers
	# Opened afresh, since the command may have left 6 and 7 non-blocking.
	sl_after_command >/proc/self/fd/4
	# In BusyBox the feeder's exit can interrupt a write that waits; a subshell has no children.
	{ sl_mark "X$sl_status" || (sl_mark "X$sl_status"); } >/proc/self/fd/5 || exit
	{ sl_mark "X$sl_status" || (sl_mark "X$sl_status"); } >/proc/self/fd/4 || exit
	exec 6>&- 7>&- 8<&-
	# If a background process holds a pipe, this blocks, and the client dismisses us.
	for sl_pid in "$sl_stdout_relay" "$sl_stderr_relay" $sl_feeder; do
		wait "$sl_pid" || return
	done
}

# The supervisor resumes our process group if a command stops it.
read -r sl_line sl_line sl_line sl_line sl_word sl_line </proc/self/stat
echo "group $sl_word" >&9
sl_pipe 4
sl_pipe 5
# Our own stderr ("Killed") goes to the monitor. When that pipe closes, it knows we died.
sl_pipe 8
exec 3>&2 2>/proc/self/fd/8
sl_busy=''
trap sl_leave USR2
sl_monitor &
exec 8<&-

while :; do
	sl_busy='' sl_feeder='' sl_stdout_relay=none sl_stderr_relay=none
	sl_mark "R$$" >&3
	sl_mark "R$$"
	exec 6>/proc/self/fd/4 7>/proc/self/fd/5
	sl_start_relays
	IFS= read -r sl_line || sl_leave
	eval "$sl_line" || exit
done
