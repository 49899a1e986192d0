# shellcheck shell=sh disable=SC2154,SC2329
# DIRECTORY NAME: merge the archive on stdin into DIRECTORY. It is unpacked into a staging directory
# called NAME, and nothing moves until all of it is verified. The archive holds:
#
#   tree/    the files
#   files    the NUL-terminated names of the regular files
#   finish   calls of `restrict`, which apply modes that would have blocked the merge
#   digest   the size and SHA-256 of the regular files joined together, and the root's mode

root=$1 name=$2
unset TAR_OPTIONS
need tar xargs
[ -e "$root" ] && [ ! -d "$root" ] && fail ENOTDIR
root_is_new=
[ -d "$root" ] || { mkdir -p -- "$root" && root_is_new=yes; } || exit

temporary=$root/$name
mkdir -m 700 -- "$temporary" || exit
{ tar -x -p -o -m -f - -C "$temporary" <&3 & } 3<&0
finish_job || exit
{ read -r size expected root_mode <"$temporary/digest"; } 2>/dev/null || corrupt "it was cut short"
# A pipeline hides a failure in its first stage, so that reports on descriptor 5.
measured=$(
	cd "$temporary/tree" &&
		{ { xargs -0 -r cat -- <../files || echo failed >&5; } | sha256 "$size"; } 5>&1
) || exit
case $measured in *failed*) exit 1 ;; esac
[ "${measured%% *}" = "$expected" ] || corrupt "its SHA-256 differs"

refuse() {
	fail "$1 at $2"
}

# Moves entries into $root$here. That may be on another file system, where mv would overwrite the
# old file in place. So below the root, entries first go to a temporary directory there.
place() {
	if [ "$here" ]; then
		other_temporary=$root$here/$name
		mkdir -m 700 -- "$other_temporary" && mv -- "$@" "$other_temporary/" || return
		for entry; do
			shift
			set -- "$@" "$other_temporary/${entry##*/}"
		done
	fi
	mv -f -- "$@" "$root$here/" && { [ -z "$here" ] || rm -rf -- "$other_temporary"; }
}

# restrict MODE RELATIVE: chmod a new directory. One that is still in staging existed before.
restrict() {
	[ -d "$temporary/tree/$2" ] || chmod -- "$1" "$root/$2" || exit
}

# merge ACT RELATIVE: with ACT empty, only look for conflicts. A link at the destination is never
# followed: a file or a link replaces it, and a directory is refused.
merge() {
	act=$1 here=$2 depth=$((depth + 1))
	# Past PATH_MAX the patterns below would match nothing. dash allows 1,000 nested calls.
	[ $((${#temporary} + ${#here})) -lt 3800 ] && [ "$depth" -lt 900 ] || fail deep
	set --
	for from in "$temporary/tree$here"/* "$temporary/tree$here"/.[!.]* "$temporary/tree$here"/..?*; do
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
		[ $# -lt 200 ] || { place "$@" && set --; } || exit
	done
	[ $# = 0 ] || place "$@" || exit
	depth=$((depth - 1))
}

depth=0
merge '' ''
merge yes ''
# shellcheck source=/dev/null
. "$temporary/finish"
rm -rf -- "$temporary" || exit
[ -z "$root_is_new" ] || chmod -- "$root_mode" "$root" || exit
echo ok >&2
