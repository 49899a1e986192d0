# shellcheck shell=sh disable=SC2034,SC1091
# [COMMAND...]: a container's first process. It reaps orphans, starts COMMAND, and exits at
# end-of-file on stdin. The container must survive `kill -9 -1`, which kills all but the first
# process. An init program exits when its child is killed, so we use this shell instead.

watch_stdin() {
	read -r _
	kill -VTALRM $$
}

# The Python launcher takes this shell's place, and its duties, by writing to descriptor 4 and
# sending PROF. It reads sl_watcher and sl_command.
await_launcher() {
	trap '. /proc/self/fd/4' PROF
	command exec 4<<-END
		:
	END
}

unset SANDLINE_0
# No one else sends this signal.
trap 'trap - EXIT; exit 0' VTALRM
# A shell exits if a fork fails, as happens at the process limit. This trap keeps the container up.
trap 'read -r _ <&3' EXIT
exec 3<&0
watch_stdin <&3 &
sl_watcher=$!
if [ $# -gt 0 ]; then
	"$@" 3<&- &
	sl_command=$!
fi
await_launcher
if [ $# -gt 0 ]; then
	wait "$sl_command"
	status=$?
	# A command that failed has not started its services, so stop the container. A command that
	# succeeded or was killed may have left services running, so keep the container up.
	if [ "$status" -gt 0 ] && [ "$status" -le 128 ]; then
		trap - EXIT
		exit "$status"
	fi
fi
while :; do
	wait
	watch_stdin <&3 &
	sl_watcher=$!
done
