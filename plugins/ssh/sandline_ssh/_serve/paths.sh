# shellcheck shell=sh
# Usage: OPERATION ARGUMENT... Carries out one SFTP request about a path, inside the sandbox. Paths
# start with / or ./, so no tool mistakes one for an option. On failure, the last line of stderr
# ends in ": " and the C library's message for the errno, which paths.py parses.

export LC_ALL=C

fail() {
	echo ": $1" >&2
	exit 1
}

exists() {
	[ -e "$1" ] || [ -L "$1" ]
}

require_free() {
	! exists "$1" || fail 'File exists'
}

op_statvfs() { stat -f -c '%s %S %b %f %a %c %d %l' "$1"; }
op_realpath() { readlink -f "$1" || { stat -L "$1" >/dev/null && fail 'Invalid argument'; }; }
op_readlink() { readlink "$1" || { stat "$1" >/dev/null && fail 'Invalid argument'; }; }
op_version() { stat -L -c '%i %s %y' "$1" 2>/dev/null || echo; }
op_locate() { op_version "$1" && op_realpath "$1"; }
op_free() { require_free "$1"; }
op_rmdir() { rmdir "$1"; }
op_mkdir() { umask "$(printf %o $(($(umask) | (0777 & ~$2))))" && mkdir "$1"; }
op_symlink() { require_free "$1" && ln -s -- "$2" "$1"; }
op_link() { require_free "$1" && ln "$2" "$1"; }
op_rename() { require_free "$2" && mv "$1" "$2"; }

op_replace() {
	if [ -d "$2" ]; then mv -f -T "$1" "$2"; else mv -f "$1" "$2"; fi
}

op_remove() {
	stat "$1" >/dev/null || return
	[ -L "$1" ] || [ ! -d "$1" ] || fail 'Is a directory'
	rm -f "$1"
}

# Checks, when a file is opened, that the upload can be committed later. Prints the umask, and
# another line if the file exists.
op_writable() {
	umask
	case $1 in */) fail 'Is a directory' ;; esac
	if [ -e "$1" ]; then
		[ -w "$1" ] || fail 'Permission denied'
		echo exists
	elif [ ! -L "$1" ]; then
		stat -L "${1%/*}/" >/dev/null || return
		[ -w "${1%/*}/" ] || fail 'Permission denied'
	fi
}

# Arguments: PATH FOLLOW SIZE OWNER MODE ATIME MTIME. An empty value leaves that attribute as it is.
op_change() {
	link=
	if [ -z "$2" ] && [ -L "$1" ]; then
		link=-h
		[ -z "$3$5" ] || fail 'Operation not supported'
	else
		stat -L "$1" >/dev/null || return
	fi
	if [ "$3" ]; then
		[ -f "$1" ] || fail 'Invalid argument'
		dd if=/dev/null of="$1" bs=1 seek="$3" count=0 status=none || return
	fi
	[ -z "$4" ] || chown ${link:+"$link"} "$4" "$1" || return
	[ -z "$5" ] || chmod "$5" "$1" || return
	[ -z "$6" ] || touch ${link:+"$link"} -c -a -d "@$6" "$1" || return
	[ -z "$7" ] || touch ${link:+"$link"} -c -m -d "@$7" "$1"
}

operation=$1
shift
"op_$operation" "$@"
