# shellcheck shell=sh
# [COMMAND...]: a container's first process. It reaps orphans, starts COMMAND, and exits when its
# stdin ends. It is a shell, and no init program, because the kernel protects a first process
# from `kill -9 -1`, whereas an init program exits when its child is killed.

watch_stdin() {
	read -r _
	kill -VTALRM $$
}

unset SANDLINE_0
# No one else sends this signal.
trap 'trap - EXIT; exit 0' VTALRM
# At the limit on processes, a failed fork ends a shell. The container has to outlive that.
trap 'read -r _ <&3' EXIT
exec 3<&0
watch_stdin <&3 &
if [ $# -gt 0 ]; then
	"$@" 3<&- &
	wait $!
	status=$?
	# A command that fails has not started its services. One that is done, or killed, may have.
	if [ "$status" -gt 0 ] && [ "$status" -le 128 ]; then
		trap - EXIT
		exit "$status"
	fi
fi
while :; do
	wait
	watch_stdin <&3 &
done
