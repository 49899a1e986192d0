# shellcheck shell=sh disable=SC2154,SC2034
# DIRECTORY NAME: merge the archive on stdin into a directory, by way of a staging one called NAME.
#
# The archive holds tree/, then "files" (the NUL-terminated names of its regular files), "finish"
# (commands that set the modes which would have stopped us) and last "digest" (the size and
# SHA-256 of those files' contents, end to end). Nothing moves until all of it is verified.

root=$1
unset TAR_OPTIONS
[ -e "$root" ] && [ ! -d "$root" ] && fail ENOTDIR
root_is_new=
[ -d "$root" ] || { mkdir -p -- "$root" && root_is_new=yes; } || exit

litter=$root/$2
mkdir -m 700 -- "$litter" || exit
{ tar -x -p -o -m -f - -C "$litter" <&3 & } 3<&0
wait "$!" || exit
{ read -r size expected <"$litter/digest"; } 2>/dev/null || corrupt "it was cut short"
measured=$(cd "$litter/tree" && xargs -0 -r cat -- <../files | sha256 "$size") || exit
[ "${measured%% *}" = "$expected" ] || corrupt "its SHA-256 differs"

refuse() {
	printf 'errno %s at %s\n' "$1" "$2" >&2
	exit 1
}

# merge ACT RELATIVE: with ACT empty, only look for conflicts. A link at the destination is never
# followed: a file or a link replaces it, and a directory is refused.
merge() {
	act=$1 here=$2
	set --
	for from in "$litter/tree$here"/* "$litter/tree$here"/.[!.]* "$litter/tree$here"/..?*; do
		[ -e "$from" ] || [ -L "$from" ] || continue
		to=$root$here/${from##*/}
		if [ ! -e "$to" ] && [ ! -L "$to" ]; then
			:
		elif [ -d "$from" ] && [ ! -L "$from" ]; then
			[ -d "$to" ] && [ ! -L "$to" ] || refuse ENOTDIR "$to"
			merge "$act" "$here/${from##*/}"
			here=${here%/*}
			continue
		elif [ -L "$to" ]; then
			# BusyBox's mv would take a link to a directory for the directory.
			[ -z "$act" ] || [ ! -d "$to" ] || rm -f -- "$to" || exit
		elif [ -d "$to" ]; then
			refuse EISDIR "$to"
		elif [ ! -f "$to" ]; then
			refuse special "$to"
		fi
		[ -w "$root$here" ] || refuse EACCES "$root$here"
		[ "$act" ] || continue
		set -- "$@" "$from"
		[ $# -lt 200 ] || { mv -f -- "$@" "$root$here/" && set --; } || exit
	done
	[ $# = 0 ] || mv -f -- "$@" "$root$here/" || exit
}

merge '' ''
merge yes ''
finish=$(cat -- "$litter/finish") && rm -rf -- "$litter" || exit
(cd -P -- "$root" && set -e && eval "$finish") || exit
echo ok >&2
