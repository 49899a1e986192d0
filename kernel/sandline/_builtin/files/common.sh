# shellcheck shell=sh
# Shared by the file scripts. Each reports success on stderr, in a last line that starts with "ok".
# A failure is a tool's own error message, in the C locale, or a report from give_up.

# A NUL comes first, since no file name in a tool's message can hold one.
give_up() {
	printf '\0%s\n' "$*" >&2
	exit 1
}

fail() {
	give_up errno "$1"
}

corrupt() {
	give_up corrupt "$1"
}

need() {
	for tool; do
		command -v "$tool" >/dev/null || give_up lacks "$tool"
	done
}

# sha256 SIZE: print the digest of stdin. OpenSSL is several times faster but slower to start.
sha256() {
	if [ "$1" -gt 1000000 ] && openssl dgst -sha256 -r </dev/null >/dev/null 2>&1; then
		openssl dgst -sha256 -r
	else
		sha256sum
	fi
}

# Scripts read their input in a background job, because a shell runs no trap while a foreground
# command is running. This waits for that job.
finish_job() {
	wait "$!"
	job_status=$? reaped=$!
	return "$job_status"
}

# Removes $temporary and $other_temporary, however the script exits.
clean_up() {
	trap '' EXIT HUP INT PIPE TERM USR2
	# A job that was only just forked has missed the signal, and would keep writing.
	[ "$!" = "$reaped" ] || { kill -KILL "$!" && wait; } 2>/dev/null
	for leftover in "$temporary" "$other_temporary"; do
		[ ! -e "$leftover" ] || rm -rf -- "$leftover"
	done
}
temporary='' other_temporary='' reaped=''
trap clean_up EXIT
# Signals clean up directly. One that arrives as the EXIT trap starts would cut that trap short.
trap 'clean_up; exit 1' HUP INT PIPE TERM USR2
