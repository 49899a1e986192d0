# shellcheck shell=sh disable=SC2154,SC2086,SC2016,SC2034
# The supervisor's two timers. One writes "tick" to the inbox at each heartbeat. The other writes
# "check" five times a second, and runs only while some command has a deadline.

# run_timer HUNDREDTHS MESSAGE
run_timer() {
	exec >&9 7<&- 8<&-
	export "$tag=timer-$$"
	reaped=$!
	trap '[ "$!" = "$reaped" ] || kill -KILL $!; wait; exit' USR1
	while :; do
		clock
		due=$((now + $1))
		# Only the clock ends the wait. If sleep is killed or cannot start, this spins.
		while [ "$now" -lt "$due" ]; do
			left=$((due - now))
			command eval 'sleep $((left / 100)).$((left / 10 % 10))$((left % 10)) 9>&- >/dev/null &' &&
				wait $!
			reaped=$!
			clock
		done
		echo "$2" || exit
	done
}

# Starts the timers that are needed, also after a command has killed them.
start_timers() {
	is_alive "$ticker" || { command eval 'run_timer "$keepalive" tick &' && ticker=$!; }
	[ -z "$timed" ] || is_alive "$checker" || { command eval 'run_timer 20 check &' && checker=$!; }
}

stop_checker() {
	is_alive "$checker" && kill -USR1 "$checker"
	checker=none
}

ticker=none checker=none
