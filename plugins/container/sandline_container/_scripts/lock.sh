# shellcheck shell=sh
# KEY: wait for the turn to pull or build one image, and hold it until stdin gives a line.
# That line is the outcome. It is kept for those who waited, and printed to each as its turn comes.

file=${TMPDIR:-/tmp}/sandline-image-$1
umask 077
# shellcheck disable=SC2094
exec 3>>"$file" 4<"$file"
# Without flock, each client does the work itself.
if command -v flock >/dev/null; then flock 3; fi
read -r outcome <&4
printf '%s\n' "$outcome"
[ -z "$outcome" ] || exit 0
trap 'rm -f -- "$file"' EXIT
trap exit TERM
read -r outcome && printf '%s\n' "$outcome" >&3
