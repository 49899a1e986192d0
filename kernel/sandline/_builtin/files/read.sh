# shellcheck shell=sh
# PATH LIMIT: send a regular file to stdout, then report its mode and SHA-256.

path=$1 limit=$2

facts=$(stat -L -c '%a %s' -- "$path") || exit
[ -d "$path" ] && fail EISDIR
[ -f "$path" ] || fail special
[ -r "$path" ] || dd count=0 if="$path" || exit
[ -z "$limit" ] || [ "${facts#* }" -le "$limit" ] || fail limit
send "${facts% *}" "${facts#* }" tee /proc/self/fd/4 <"$path"
