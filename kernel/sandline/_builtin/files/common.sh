# shellcheck shell=sh
# Shared by the file scripts. They report on stderr, in a last line that starts with "ok",
# "errno" or "corrupt". Otherwise the last line is a tool's own message, in the C locale.

fail() {
	echo "errno $1" >&2
	exit 1
}

corrupt() {
	echo "corrupt $*" >&2
	exit 1
}

# sha256 SIZE: print the digest of stdin. OpenSSL is several times faster but slower to start.
sha256() {
	if [ "$1" -gt 1000000 ] && openssl dgst -sha256 -r </dev/null >/dev/null 2>&1; then
		openssl dgst -sha256 -r
	else
		sha256sum
	fi
}

# Input is taken in the background, since a shell runs no trap during a foreground command.
finish_job() {
	wait "$!"
	job_status=$? reaped=$!
	return "$job_status"
}

# What a script leaves unfinished is named in $temporary, and goes however the script ends.
clean_up() {
	trap '' EXIT HUP INT PIPE TERM USR2
	# A job that had only just been forked has missed the signal, and would write on.
	[ "$!" = "$reaped" ] || { kill -KILL "$!" && wait; } 2>/dev/null
	for leftover in "$temporary" "$other_temporary"; do
		[ ! -e "$leftover" ] || rm -rf -- "$leftover"
	done
}
temporary='' other_temporary='' reaped=''
trap clean_up EXIT
# A signal may land as the exit trap starts, and an exit from there would skip the rest of it.
trap 'clean_up; exit 1' HUP INT PIPE TERM USR2
