# shellcheck shell=sh
# DIRECTORY: send its contents to stdout as a tar archive, then report the archive's SHA-256.

unset CDPATH TAR_OPTIONS
cd -P -- "$1" 2>/dev/null || fail EACCES

# shellcheck disable=SC2329 # called by send
pack() {
	{ tar -cf - . || echo failed >&5; } | tee /proc/self/fd/4
}
send 0 1000001 pack
