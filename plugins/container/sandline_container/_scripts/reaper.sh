# shellcheck shell=sh
# DIRECTORY PAUSE PAUSES NAME ENGINE...: remove a sandbox once its client is gone. Needs remove.sh.
# The reaper is a background process, so it outlives the client's commands, heartbeat.sh included.

directory=$1 pause=$2 pauses=$3
shift 3

# The pipe reaches end-of-file when heartbeat.sh exits. A client that has only lost its connection
# will start heartbeat.sh again, so try PAUSES more times, PAUSE seconds apart.
read_word() {
	left=$pauses
	until read -r word; do
		[ $((left -= 1)) -ge 0 ] && sleep "$pause" || return
	done
}

# Opening a named pipe for reading alone would wait for a writer.
# shellcheck disable=SC2094
exec 4<>"$directory/alive" 3<"$directory/alive" 4>&- 5<>"$directory/stdin"
{
	trap '' HUP TERM
	while read_word; do
		[ "$word" = closed ] && exit
		[ "$word" = expired ] && break
	done
	stop_api "$directory"
	remove all "$@"
	remove snapshot "$@"
	rm -rf -- "$directory"
	# The daemon may still have been making something for the client.
	sleep 2
	remove all "$@"
	remove snapshot "$@"
} <&3 >/dev/null 2>&1 &
