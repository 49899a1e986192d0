# shellcheck shell=sh
# KEY: take the lock for pulling or building one image. The first client to get the lock reads an
# empty line, does the work, and writes the outcome to stdin as one line. That releases the lock.
# Each client that was waiting then reads the outcome instead of an empty line.

file=${TMPDIR:-/tmp}/sandline-image-$1
umask 077
# shellcheck disable=SC2094
exec 3>>"$file" 4<"$file"
# macOS has Perl and no flock. With neither, each client does the work itself.
if command -v flock >/dev/null; then
	flock 3
elif command -v perl >/dev/null; then
	perl -e 'flock STDOUT, 2' >&3
fi
read -r outcome <&4
printf '%s\n' "$outcome"
[ -z "$outcome" ] || exit 0
trap 'rm -f -- "$file"' EXIT
trap exit TERM
read -r outcome && printf '%s\n' "$outcome" >&3
