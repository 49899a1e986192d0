# shellcheck shell=sh disable=SC2154,SC2034
# Runs one command on the terminal that the transport opened, with worker.sh's markers.
# This script arrives through that terminal, so with launch.sh it must stay under 4,096 bytes.

sl_exec() {
	exec "$@" 2>&1 9>&-
}

sl_run() {
	sl_id=$1 sl_timeout=$3
	shift 3
	stty "$sl_modes" || exit
	(sl_launch "$@")
	sl_status=$?
	trap '' INT QUIT
	sl_ended
	# Stop typed keys from flushing or pausing the marker. Reopen the tty in case it is
	# non-blocking.
	stty -isig -ixon
	sl_mark "X$sl_status" >/dev/tty || sl_mark "X$sl_status"
}

# Ctrl-C is for the command. A caught signal, unlike an ignored one, is reset for it.
trap : INT QUIT
read -r sl_pid sl_line sl_line sl_line sl_line sl_session sl_line </proc/self/stat
# The session identifies the command only if we lead it, or an outer launcher's shell on the same
# terminal does.
# shellcheck disable=SC3013 # dash, bash and BusyBox all have -ef
case $sl_session in
"$sl_pid") ;;
"$PPID") [ "/proc/$PPID/fd/0" -ef /proc/self/fd/0 ] || sl_session= ;;
*) sl_session= ;;
esac

# The request may be long and secret, so it travels raw and without echo.
sl_modes=$(stty -g) && stty raw -echo -iexten || exit
exec 2>/dev/null
sl_mark "R$$"
IFS= read -r sl_line && eval "$sl_line"
# Stay until dismissed: a terminal that closes may drop output that is still on its way.
exec sleep 2147483647
