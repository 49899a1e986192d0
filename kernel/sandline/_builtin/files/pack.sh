# shellcheck shell=sh disable=SC2329
# DIRECTORY: send its contents to stdout as a tar archive, then report the archive's SHA-256.

unset CDPATH TAR_OPTIONS
need tar
cd -P -- "$1" 2>/dev/null || fail EACCES

# GNU tar exits with 1 if a file grew, although it has archived the size that it first saw. It does
# the same if a file shrank and it made up the rest, so its messages decide.
archive() {
	{ messages=$(tar -cf - . 2>&1 >&6) && return; } 6>&1
	status=$?
	printf '%s\n' "$messages" >&2
	printf '%s\n' "$messages" | grep -qvE ': (file changed as we read it|socket ignored)$'
	[ "$status:$?" = 1:1 ]
}

pack() {
	{ archive || echo failed >&5; } | tee /proc/self/fd/4
}
send 0 1000001 pack
