# shellcheck shell=sh
# DIRECTORY GRACE NAME ENGINE...: remove a sandbox once its client is gone. Needs remove.sh.
# The reaper is a background process, so it outlives the client's commands, heartbeat.sh included.

directory=$1 grace=$2
shift 2
# Opening a named pipe for reading alone would wait for a writer.
# shellcheck disable=SC2094
exec 4<>"$directory/alive" 3<"$directory/alive" 4>&- 5<>"$directory/stdin"
{
	trap '' HUP TERM
	# The pipe reaches end-of-file when heartbeat.sh exits. A client that has only lost its
	# connection will start heartbeat.sh again, so wait GRACE seconds before giving up on it.
	while read -r word || { sleep "$grace" && read -r word; }; do
		[ "$word" = closed ] && exit
		[ "$word" = expired ] && break
	done
	stop_api "$directory"
	remove all "$@"
	rm -rf -- "$directory"
	# The daemon may still have been making something for the client.
	sleep 2
	remove all "$@"
} <&3 >/dev/null 2>&1 &
