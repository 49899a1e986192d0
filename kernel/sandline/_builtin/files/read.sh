# shellcheck shell=sh
# PATH LIMIT [OFFSET LENGTH]: send a regular file, or that part of it, to stdout. Then report its
# mode and SHA-256.

path=$1 limit=$2 offset=${3:-0} length=${4-}

part() {
	[ "$offset" = 0 ] || dd bs=1 skip="$offset" count=0 status=none || return
	[ "$length" ] || { cat; return; }
	dd bs=64k count=$((length / 65536)) iflag=fullblock status=none || return
	[ $((length % 65536)) = 0 ] || dd bs=$((length % 65536)) count=1 iflag=fullblock status=none
}

send_part() {
	{ part || echo failed >&5; } | tee /proc/self/fd/4
}

facts=$(stat -L -c '%a %s' -- "$path") || exit
mode=${facts% *} size=${facts#* }
[ -d "$path" ] && fail EISDIR
[ -f "$path" ] || fail special
[ -r "$path" ] || dd count=0 if="$path" || exit
if [ $# -lt 3 ]; then
	set -- tee /proc/self/fd/4
else
	if [ "$offset" -lt 0 ] && [ "$size" -le 65536 ]; then # under /proc and /sys, the size is false
		size=$(dd if="$path" bs=64k iflag=fullblock status=none | wc -c) || exit
	fi
	[ "$offset" -ge 0 ] || offset=$((size + offset > 0 ? size + offset : 0))
	# Files under /proc have a size of 0. Any other is read up to where it ended just now.
	if [ "$size" != 0 ]; then
		offset=$((offset < size ? offset : size))
		size=$((size - offset))
		[ "$length" ] && [ "$length" -lt "$size" ] && size=$length
		length=$size
	fi
	set -- send_part
fi
[ -z "$limit" ] || [ "$size" -le "$limit" ] || fail limit
send "$mode" "$size" "$@" <"$path"
