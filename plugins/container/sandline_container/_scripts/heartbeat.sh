# shellcheck shell=sh
# NAME LEASE [new]: keep the pipe `alive` open for as long as the client sends lines on stdin.
# reaper.sh reads that pipe. With `new`, first create the sandbox's directory. The first line of
# output describes the host.

directory=${TMPDIR:-/tmp}/$1
if [ "$3" ]; then
	mkdir -m 700 -- "$directory" && mkfifo -- "$directory/alive" "$directory/stdin" || exit
fi
[ -p "$directory/alive" ] || exit
exec 3<>"$directory/alive"
echo here >&3
printf '%s\0' "$directory" "$PWD" "$HOME" "$DOCKER_HOST $DOCKER_CONTEXT $CONTAINER_HOST"
echo

trap : USR1
exec 4<&0
{
	while read -r _; do kill -USR1 $$ || exit; done
	kill $$
} <&4 3>&- &
reader=$!
# Each line interrupts the wait, which restarts the lease.
until sleep "$2" 3>&- & wait $!; do
	kill $! 2>/dev/null
done
echo expired >&3
kill "$reader"
