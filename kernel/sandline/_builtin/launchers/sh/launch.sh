# shellcheck shell=sh disable=SC2154,SC2034
# Starting one command; shared by worker.sh and terminal.sh.
# Given: sl_nonce, sl_limit_tag, sl_supervisor (a pid), and sl_other_user (set after su).
# Every name starts with sl_, so that none overwrites a variable that the command inherits.

# The byte \365 never occurs in UTF-8, so text is never mistaken for the start of a marker.
sl_mark() {
	printf '\365%s%s;' "$sl_nonce" "$1"
}

# sl_launch DIRECTORY NAME=VALUE... -- ARGV...
# Turns this subshell into command $sl_id. Its stdout is already the command's.
sl_launch() {
	# As with su, another user may stay in a directory that it could not enter by name.
	if ! cd -P -- "$1" && ! { [ "$sl_other_user" ] && [ "$1" = "$PWD" ]; }; then
		sl_mark "F$(sl_directory_errno "$1")"
		exit
	fi
	shift
	unset OLDPWD
	for sl_pid in /proc/self/task/*; do sl_pid=${sl_pid##*/}; done # $$ is the worker's
	# Register with the supervisor. If that fails, nothing could kill the command, so do not start.
	read -r sl_now sl_line </proc/uptime
	echo "began $sl_id $sl_pid ${sl_session:-$sl_pid} $sl_now $sl_timeout $sl_helpers" >&9 || exit
	# A second tag, for daemons that clear their environment: the limit on file locks. Children
	# inherit it, and Linux does not enforce it. With a hard limit, only CAP_SYS_RESOURCE lets su
	# reset it. The option is -x in bash and BusyBox, and -w in dash.
	# shellcheck disable=SC3045
	if ulimit -Sx "$sl_limit_tag$sl_id"; then
		ulimit -Hx 9000000000000000000
	elif ulimit -Sw "$sl_limit_tag$sl_id"; then
		ulimit -Hw 9000000000000000000
	else
		echo $((100 + sl_limit_tag % 900)) >/proc/self/oom_score_adj # see strays.sh
	fi
	sl_mark S
	# From here on no variable is ours, since the caller may set any name.
	while [ "$1" != -- ]; do
		export "${1?}"
		shift
	done
	shift
	sl_exec "$@"
}

sl_ended() {
	read -r sl_now sl_line </proc/uptime
	echo "ended $sl_id $sl_now" >&9
}

# Prints the errno that explains why a directory cannot be entered.
sl_directory_errno() {
	sl_path=$1
	while [ "$sl_path" ] && [ ! -e "$sl_path" ]; do
		sl_path=${sl_path%/*}
	done
	if [ ! -d "$sl_path/" ]; then
		echo 20
	elif [ ! -x "$sl_path/" ]; then
		echo 13
	else
		echo 2
	fi
}

sl_session='' sl_helpers=''
# Open the supervisor's inbox. If that fails, the shell exits.
exec 9>"/proc/$sl_supervisor/fd/9"
