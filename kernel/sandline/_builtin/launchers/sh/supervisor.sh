# shellcheck shell=sh disable=SC2154,SC2086,SC2034,SC2016,SC2329
# The supervisor kills process trees: on request, at a deadline, at closing, and when the client is
# gone. Given: nonce, tag, limit_tag, tools, directory, keep_background, keepalive (hundredths of a
# second between heartbeats) and lease (in heartbeats; 0 if the client can never reconnect).
#
# The client, the workers and the timers all write lines to one pipe, the inbox, on descriptor 9.
# Replies go to the client on stdout, as NUL-terminated records.

say() {
	printf '%s\0' "$*"
}

refuse() {
	say "refused $*"
	exit 1
}

# Runs a function in the background if there is a process to spare. Otherwise runs it here and fails.
in_background() {
	command eval '"$@" &' && return
	"$@"
	return 1
}

# Whether one of our helpers still runs. Its id may be another's by now, but only ours have the inbox.
is_alive() {
	[ "/proc/$1/fd/9" -ef /proc/$$/fd/9 ]
}

# Writes to our own inbox. In the background, because it may be full.
post() {
	in_background echo "$*" >&9
}

# Drops the commands that have ended from $running.
update_running() {
	set -- $running
	running=''
	for id; do eval "running=\$running\${running_$id:+ $id}"; done
}

# A finished command's session may still hold background processes, so $finished remembers it as
# id:session:time. Linux reuses the number of an empty session. So a session is still ours only if
# it has a member that started before we last knew it to be ours.
forget_empty_sessions() {
	[ "$finished" ] || return 0
	clock
	list_processes || return
	alive='' kept=''
	for row in $output; do
		parse "$row" && [ "$session" != 0 ] && alive="$alive $session:$start"
	done
	for record in $finished; do
		session=${record#*:} session=${session%:*}
		case $alive in *" $session:"*) ;; *) continue ;; esac
		for row in $alive; do
			if [ "${row%:*}" = "$session" ] && [ "${row#*:}" -le "${record##*:}" ]; then
				kept="$kept ${record%:*}:$((now + 100))"
				break
			fi
		done
	done
	finished=$kept
}

# select_commands ID...: set patterns, roots and sessions for these commands, running or finished.
select_commands() {
	patterns="none $*" roots='' sessions='' seen=''
	for id; do
		eval "record=\${running_$id-}"
		roots="$roots ${record%:*}" sessions="$sessions ${record#*:}"
	done
	forget_empty_sessions
	for record in $finished; do
		case " $* " in *" ${record%%:*} "*)
			record=${record#*:}
			sessions="$sessions ${record%:*}"
			;;
		esac
	done
}

# Like select_commands, for every command that has ever run.
select_all() {
	update_running
	select_commands $running
	for record in $finished; do
		record=${record#*:}
		sessions="$sessions ${record%:*}"
	done
	patterns='[0-9]*'
}

# Like select_all, with the daemons that cannot be traced to one command.
select_everything() {
	select_all
	find_strays 0
	roots="$roots $strays"
}

forget() {
	for id; do unset "running_$id" "helpers_$id"; done
}

# began ID PID SESSION UPTIME TIMEOUT [WORKER RELAY RELAY]: TIMEOUT is in hundredths, or 0.
began() {
	eval "running_$1=$2:$3 helpers_$1='${6-} ${7-} ${8-}'"
	running="$running $1"
	note_start "$1" "$4"
	[ "$5" = 0 ] || set_deadline "$1" "$4" "$5"
}

# ended ID UPTIME
ended() {
	eval "record=\${running_$1-}"
	clock
	[ "$record" ] && finished="$finished $1:${record#*:}:$((now + 100))"
	forget "$1"
	judge "$@"
}

# stop_and_report VERB NAMES ID...: kill these trees, and report on each of NAMES. 0 means all.
stop_and_report() {
	report=$1 names=$2
	shift 2
	case " $* " in *" 0 "*) select_everything ;; *) select_commands "$@" ;; esac
	kill_tree && outcome=ok || outcome=survivors
	[ "$outcome" = ok ] && may_have_strayed "$@" && outcome=strays
	for name in $names; do say "$report $outcome $name"; done
}

# The same in the background, so that a tree that is slow to die delays no other.
start_stopper() {
	in_background stop_and_report "$@" || return 0
	for name in $2; do stoppers="$stoppers $!:$1:$name"; done
}

# Forgets the stoppers that have finished, and reports for those that were killed.
reap_stoppers() {
	set -- $stoppers
	stoppers='' waited=''
	for record; do
		pid=${record%%:*} report=${record#*:}
		if [ "$pid" != "$waited" ]; then
			is_alive "$pid" && stoppers="$stoppers $record" && continue
			wait "$pid"
			status=$? waited=$pid
		fi
		# 127: the shell has already forgotten it.
		case $status in 0 | 127) ;; *) say "${report%:*} unknown ${report#*:}" ;; esac
	done
}

# signal_workers SIGNAL [NUMBER]
signal_workers() {
	tagged "worker-${2:-[0-9]*}"
	kill -"$1" $found
}

# A command can stop or kill its worker's helpers, which would leave its caller waiting forever.
check_workers() {
	set -- $groups
	groups=''
	for group; do kill -CONT "-$group" && groups="$groups $group"; done
	update_running
	for id in $running; do
		eval "set -- \$helpers_$id"
		# The relays also exit after the command does. Then "ended" will arrive before "broken".
		[ $# = 0 ] || { has_not_exited "$2" && has_not_exited "$3"; } || post "broken $id"
	done
}

# flush WORKER PID FD NONCE: write an empty marker, so the client can release bytes it holds.
flush() {
	slurp "/proc/$2/environ"
	case $text. in *"$tag=worker-$1"[!0-9]*) printf '\365%sN;' "$4" >"/proc/$2/fd/$3" ;; esac
}

# Kills only the workers' shells, since their helpers ignore TERM. A command that is just starting
# still has its worker's tag and may be hit too. TERM lets it clean up.
kill_workers() {
	signal_workers TERM
}

# Kills the running commands. The workers' shells die first, or they would report our kill as the
# command's exit status. Their helpers die last, because that closes the command's stdin, which it
# would take for end-of-file.
kill_running() {
	update_running
	set -- $running
	outcome=ok
	if [ $# -gt 0 ]; then
		kill_workers
		select_commands "$@"
		kill_tree || outcome=survivors
		forget "$@"
	fi
	for record in $stoppers; do wait "${record%%:*}"; done
	signal_workers USR2
}

# A command may be starting right now, and it must be killed before its stdin closes. So kill the
# workers (twice, in case one forks meanwhile), then read every "began" still in the inbox.
catch_up() {
	for _ in 1 2; do kill_workers; done
	post caught-up
	while read -r verb id details <&8 && [ "$verb" != caught-up ]; do
		case $verb in
		began | ended) "$verb" "$id" $details ;;
		*) post "$verb $id $details" ;;
		esac
	done
}

leave() {
	is_alive "$listener" && kill -KILL "$listener"
	is_alive "$ticker" && kill -USR1 "$ticker"
	stop_checker
	kill -CONT 0 # resumes our su, which stops itself if we are ever stopped
	wait
	exit 0
}

close() {
	kill_running
	if [ ! "$keep_background" ]; then
		select_everything
		kill_tree || outcome=survivors
		patterns='worker-[0-9]*' sessions=''
		kill_tree 0 # stopping a worker would stop its su, which we may not signal
	fi
	say "closed $outcome"
	leave
}

# The client is gone, so kill its running commands. Background processes get one more lease, in case
# the client reconnects.
disconnect() {
	if [ ! "$lost" ]; then
		lost=yes quiet=0
		say lost
	fi
	catch_up
	kill_running
	select_everything
	if [ "$lease" = 0 ] || [ "$keep_background" ] || ! find_members; then
		close
	fi
}

# After a reconnection, the old supervisor may still be running. Have it hand over its records.
take_over() {
	tagged supervisor
	case "$found " in
	*" $$ "*) ;;
	*) refuse "its /proc cannot show a process's environment; it must be Linux" ;;
	esac
	previous=''
	for pid in $found; do
		[ "$pid" = $$ ] || [ ! -p "/proc/$pid/fd/9" ] || previous="$previous $pid"
	done
	[ "$previous" ] || return
	# The client may have given up on it because a command stopped it.
	tagged supervisor 'timer-[0-9]*' 'worker-[0-9]*'
	kill -CONT $found
	for pid in $previous; do echo "handover $$" >"/proc/$pid/fd/9"; done
	tries=0
	for pid in $previous; do
		while [ -p "/proc/$pid/fd/9" ] && [ $((tries += 1)) -lt 500 ]; do
			command eval 'sleep 0.03'
		done
	done
}

export LC_ALL=C
set -f
slurp /proc/$$/status
trap '' HUP INT TERM PIPE
exec 2>/dev/null
say "$nonce"

missing=''
for tool in $tools; do
	command -v "$tool" >/dev/null || missing="$missing $tool"
done
[ "$missing" ] && refuse "it lacks these tools:$missing; install them, or BusyBox"
echo ab | { dd bs=1 count=1 iflag=fullblock >/dev/null && read -r _; } ||
	refuse "its dd lacks iflag=fullblock, or reads too much as in early uutils; install GNU's"
# A BusyBox grep without -z ends lines at a NUL anyway.
nul_lines=$(echo | grep -qz '' && echo -z)

# What commands would wrongly inherit from a shell, or fail to. See wrapper.py.
say "status $text"
env --default-signal --version >/dev/null && say "env $(command -v env)"
say "setsid $(command -v setsid)"
grep -zHvE '^[A-Za-z_][A-Za-z0-9_]*=' /proc/$$/environ

case $directory in /~ | /~/*) directory=$HOME${directory#/~} ;; esac
cd -P -- "${directory:-.}" || refuse "cannot enter $directory; create it or correct the target"
directory=$PWD
cd / || exit

sl_pipe 8
[ -p /proc/self/fd/8 ] || refuse "it needs a mounted /proc, and dash, bash or BusyBox as sh"
exec 7<&0 9>/proc/self/fd/8
take_over

# Line by line, so that the client's messages never mix with the workers'.
{
	while read -r line; do echo "$line"; done
	echo lost
} <&7 >&9 &
listener=$!
start_timers

environment=$(env)
# Root without CAP_SETGID and CAP_SETUID, as in a user namespace, cannot become anyone else.
[ "$(id -u)" = 0 ] && command -v su >/dev/null && grep -q '^CapEff:.*[c-f].$' /proc/$$/status &&
	can_switch=1 || can_switch=0
# shellcheck disable=SC3045 # dash, bash and BusyBox all have ulimit -s
say "hello $$ $can_switch $(ulimit -s) ${#environment} $directory"

running='' finished='' stoppers='' groups='' lost='' quiet=0
while read -r verb arguments; do
	set -- $arguments
	case $verb in
	ping)
		say tick
		[ "$lost" ] || quiet=0
		start_timers
		;;
	tick)
		say tick
		reap_stoppers
		jobs >/dev/null # lets the shell forget background jobs that have ended
		forget_empty_sessions
		check_workers
		is_alive "$checker" || check_deadlines
		[ "$timed" ] || stop_checker
		start_timers
		if [ "$lease" != 0 ] && [ $((quiet += 1)) -gt "$lease" ]; then
			[ "$lost" ] && close
			disconnect
		fi
		[ "$lost" ] || is_alive "$listener" || disconnect
		;;
	check) check_deadlines ;;
	here) client_spoke=yes ;;
	group) [ "$1" -le 1 ] || groups="$groups $1" ;;
	began)
		began "$@"
		[ "$lost" ] && disconnect
		;;
	fed) say "fed $1" ;;
	ended) ended "$@" ;;
	broken)
		# The worker's monitor then tells the client.
		eval "set -- \${helpers_$1-}"
		[ $# = 0 ] || kill -TERM "$1"
		;;
	stop)
		for id; do take_deadline "$id" && say "in-time ok $id"; done
		start_stopper stopped "$1" "$@"
		forget "$@"
		;;
	ask) eval "say answer \${running_$1:+running}" ;;
	signal)
		# On a terminal the command leads no group, since it shares one with our own shell.
		eval "record=\${running_$1-}"
		[ -z "$record" ] || kill -"$2" "-${record%:*}" || kill -"$2" "${record%:*}"
		;;
	dismiss) in_background signal_workers USR2 "$1" ;;
	flush) command eval 'flush "$@" &' ;;
	adopt) finished="$finished $1" ;;
	handover)
		catch_up
		kill_running
		forget_empty_sessions
		for record in $finished; do echo "adopt $record" >"/proc/$1/fd/9"; done
		leave
		;;
	lost) disconnect ;;
	close) close ;;
	esac
done <&8
