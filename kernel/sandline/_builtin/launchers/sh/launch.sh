# shellcheck shell=sh disable=SC2154,SC2034
# Starting one command; shared by worker.sh and terminal.sh.
# Given: sl_nonce, sl_tag, sl_limit_tag, sl_supervisor (a process id), sl_other_user (set after a user switch).
# Every name starts with sl_, so that none changes a variable that the command inherits.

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
	# With no supervisor to end it, the command must not start.
	echo "began $sl_id $sl_pid ${sl_session:-$sl_pid}" >&9 || exit
	# Linux ignores the limit on file locks, and a daemon that sheds all else still inherits it.
	# shellcheck disable=SC3045 # -x in bash and BusyBox, -w in dash
	ulimit -Sx "$sl_limit_tag$sl_id" || ulimit -Sw "$sl_limit_tag$sl_id"
	sl_mark S
	while [ "$1" != -- ]; do
		export "${1?}"
		shift
	done
	shift
	export "$sl_tag=$sl_id"
	sl_exec "$@"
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

# Without its supervisor a worker is of no use; a failed redirection here ends the shell.
exec 9>"/proc/$sl_supervisor/fd/9"
