# shellcheck shell=sh disable=SC2046,SC2086,SC2154
# A session's processes. session.py explains how they fit together. Given: sl_setup.
#
# The client sends lines on stdin, and reads replies on stdout:
#
#     abort NUMBER MARK    end that command             NUMBER aborted
#     (end-of-file)        make the shell exit          exit STATUS
#
# The first line of output has the controller's pid. The shell itself writes "NUMBER STATUS...".

# Sets $found to the live processes with the mark $1, and their descendants.
find_marked() {
	set -- $(grep -ls "^Max resident set  *$1 " /proc/[0-9]*/limits)
	found=' '
	while [ $# -gt 0 ]; do
		pid=${1#/proc/} && pid=${pid%/*} && shift
		case " $shell$found" in *" $pid "*) continue ;; esac
		read -r status <"/proc/$pid/stat" || continue
		case ${status##*) } in Z*) continue ;; esac
		found="$found$pid "
		for list in "/proc/$pid/task/"*/children; do
			children='' && read -r children <"$list"
			set -- "$@" $children
		done
	done
}

abort() {
	# The shell acts on this once its foreground process is gone, before it starts another.
	kill -PROF "$shell"
	for _ in 1 2; do find_marked "$2" && kill -STOP $found; done
	kill -TERM $found
	kill -CONT $found
	is_idle='' rounds=0
	until [ "$is_idle" ] && [ "$found" = ' ' ]; do
		[ $((rounds += 1)) -lt 100 ] || kill -KILL "$shell"
		[ $rounds -lt 120 ] || exit
		[ $rounds -lt 40 ] || kill -KILL $found
		kill -CONT "$shell" && kill -PROF "$shell" || is_idle=yes
		# The shell runs this once it is back at its prompt.
		printf '\n%s\n' "\\command trap '' PROF; \\command trap : INT; \\command kill -USR1 $self"
		sleep 0.05
		find_marked "$2"
	done
	echo "$1 aborted" >&4
	echo "$1" >&8
}

control() {
	read -r self _ </proc/self/stat
	trap 'is_idle=yes' USR1
	trap '' PIPE
	PATH=$PATH:/usr/bin:/bin
	printf '%s\n' "$sl_setup; echo shell \$\$ >/proc/$self/fd/3"
	aborted=''
	# A signal can interrupt `read`, so only a second failure means end-of-file.
	while read -r verb number mark <&3 || read -r verb number mark <&3; do
		case $verb in
		shell) shell=$number && echo "$self" >&4 ;;
		abort) [ "$number" = "$aborted" ] || { aborted=$number && abort "$number" "$mark"; } ;;
		exit) return ;;
		esac
	done
}

run_shell() {
	unset sl_script sl_setup ENV TMOUT
	# On stdin itself, BusyBox would take any signal at its prompt for end-of-file.
	set -- /bin/sh -i /proc/self/fd/0
	! command -v bash >/dev/null || set -- bash --norc --noediting -i
	"$@" >/dev/null 3<&- 4>&-
	echo "exit $?" >&4
	echo exit >/proc/self/fd/3
}

exec 3<&0 4>&1 2>/dev/null
# The first pipe is only made here. The shell reports on it that a command has ended.
: | { exec 8<>/proc/self/fd/0 </dev/null 5>&1 && control; } | run_shell
