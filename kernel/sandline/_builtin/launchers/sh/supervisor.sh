# shellcheck shell=sh disable=SC2154,SC2086,SC2046,SC2034
# The supervisor kills process trees: on request, at closing, and when the client is gone.
# Given: nonce, tag, limit_tag, tools, directory, keep_background, keepalive (seconds between
# heartbeats) and lease (in heartbeats; 0 if the client can never reconnect).
#
# The client, the workers and a timer all write lines to one pipe, the inbox, on descriptor 9.
# Replies go to the client on stdout, as NUL-terminated records.

say() {
	printf '%s\0' "$*"
}

refuse() {
	say "refused $*"
	exit 1
}

running_commands() {
	set | sed -n 's/^running_\([0-9]*\)=.*/\1/p'
}

# A finished command's session may still hold background processes, so $finished remembers it as
# id:session:time. Linux reuses the number of an empty session. So a session is still ours only if
# it has a member that started before we last knew it to be ours.
forget_empty_sessions() {
	[ "$finished" ] || return 0
	clock
	alive='' kept=''
	for row in $(processes); do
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

# select_commands ID...: set pattern, roots and sessions for these commands, running or finished.
select_commands() {
	pattern=none roots='' sessions='' seen=''
	for id; do
		pattern="$pattern|$id"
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
	select_commands $(running_commands)
	for record in $finished; do
		record=${record#*:}
		sessions="$sessions ${record%:*}"
	done
	pattern='[0-9]+'
}

forget() {
	for id; do unset "running_$id"; done
}

# began ID PID SESSION
began() {
	eval "running_$1=$2:$3"
}

ended() {
	eval "record=\${running_$1-}"
	clock
	[ "$record" ] && finished="$finished $1:${record#*:}:$((now + 100))"
	forget "$1"
}

# Kills only the workers' shells, since their helpers ignore TERM. A command that is just starting
# still has its worker's tag and may be hit too. TERM lets it clean up.
kill_workers() {
	kill -TERM $(tagged 'worker-[0-9]+')
}

# Kills the running commands. The workers' shells die first, or they would report our kill as the
# command's exit status. Their helpers die last, because that closes the command's stdin, which it
# would take for end-of-file.
kill_running() {
	set -- $(running_commands)
	outcome=ok
	if [ $# -gt 0 ]; then
		kill_workers
		select_commands "$@"
		kill_tree || outcome=survivors
		forget "$@"
	fi
	[ -z "$stoppers" ] || wait $stoppers
	kill -USR2 $(tagged 'worker-[0-9]+')
}

# A command may be starting right now, and it must be killed before its stdin closes. So kill the
# workers (twice, in case one forks meanwhile), then read every "began" still in the inbox.
catch_up() {
	for _ in 1 2; do kill_workers; done
	echo caught-up >&9 &
	while read -r verb id details <&8 && [ "$verb" != caught-up ]; do
		case $verb in
		began | ended) "$verb" "$id" $details ;;
		*) echo "$verb $id $details" >&9 & ;;
		esac
	done
}

leave() {
	kill -KILL "$listener"
	kill -USR1 "$timer"
	wait
	exit 0
}

close() {
	kill_running
	if [ ! "$keep_background" ]; then
		select_all
		kill_tree || outcome=survivors
		pattern='worker-[0-9]+|drain' sessions=''
		kill_tree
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
	select_all
	if [ "$lease" = 0 ] || [ "$keep_background" ] || ! find_members; then
		close
	fi
}

# After a reconnection, the old supervisor may still be running. Have it hand over its records.
take_over() {
	previous=$(tagged supervisor)
	echo "$previous" | grep -qx $$ ||
		refuse "its /proc or its grep cannot show a process's environment; it must be Linux"
	for pid in $previous; do
		[ "$pid" = $$ ] || [ ! -p "/proc/$pid/fd/9" ] || echo "handover $$" >"/proc/$pid/fd/9"
	done
	tries=0
	for pid in $previous; do
		while [ "$pid" != $$ ] && [ -p "/proc/$pid/fd/9" ] && [ $((tries += 1)) -lt 500 ]; do
			sleep 0.03
		done
	done
}

export LC_ALL=C
trap '' HUP INT TERM PIPE
exec 2>/dev/null
say "$nonce"

missing=''
for tool in $tools; do
	command -v "$tool" >/dev/null || missing="$missing $tool"
done
[ "$missing" ] && refuse "it lacks these tools:$missing; install them, or BusyBox"
dd count=0 iflag=fullblock </dev/null || refuse "its dd lacks iflag=fullblock; install GNU's"
# A BusyBox grep without -z ends lines at a NUL anyway.
nul_lines=$(echo | grep -qz '' && echo -z)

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
{
	export "$tag=timer-$$"
	trap 'kill -KILL $!; wait; exit' USR1
	while :; do
		sleep "$keepalive" 9>&- >/dev/null &
		# A command's `pkill -9 sleep` only hurries a tick.
		{ wait $! || [ $? -gt 128 ]; } && echo tick || exit
	done
} >&9 7<&- 8<&- &
timer=$!

environment=$(env)
# Root without CAP_SETGID and CAP_SETUID, as in a user namespace, cannot become anyone else.
[ "$(id -u)" = 0 ] && command -v su >/dev/null && grep -q '^CapEff:.*[c-f].$' /proc/$$/status &&
	can_switch=1 || can_switch=0
# shellcheck disable=SC3045 # dash, bash and BusyBox all have ulimit -s
say "hello $$ $can_switch $(ulimit -s) ${#environment} $directory"

finished='' stoppers='' lost='' quiet=0
while read -r verb arguments; do
	set -- $arguments
	case $verb in
	ping) [ "$lost" ] || quiet=0 ;;
	tick)
		say tick
		jobs >/dev/null # lets the shell forget background jobs that have ended
		forget_empty_sessions
		if [ "$lease" != 0 ] && [ $((quiet += 1)) -gt "$lease" ]; then
			[ "$lost" ] && close
			disconnect
		fi
		;;
	began)
		began "$@"
		[ "$lost" ] && disconnect
		;;
	ended) ended "$@" ;;
	stop)
		# In the background, so that a tree that is slow to die delays no other. 0 means all.
		{
			case " $* " in *" 0 "*) select_all ;; *) select_commands "$@" ;; esac
			kill_tree && outcome=ok || outcome=survivors
			say "stopped $outcome $1"
		} &
		earlier=$stoppers stoppers=$!
		for pid in $earlier; do kill -0 "$pid" && stoppers="$stoppers $pid"; done
		forget "$@"
		;;
	ask) eval "say answer \${running_$1:+running}" ;;
	signal)
		# On a terminal the command leads no group, since it shares one with our own shell.
		eval "record=\${running_$1-}"
		[ -z "$record" ] || kill -"$2" "-${record%:*}" || kill -"$2" "${record%:*}"
		;;
	dismiss) kill -USR2 $(tagged "worker-$1") & ;;
	flush)
		# WORKER PID FD NONCE: write an empty marker, so the client can release bytes it holds.
		grep -qs $nul_lines "^$tag=worker-$1\$" "/proc/$2/environ" &&
			printf '\365%sN;' "$4" >"/proc/$2/fd/$3" &
		;;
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
