# shellcheck shell=sh
# PATH HOW: describe PATH on stdout. HOW is `link`, `follow`, or `list` for a directory's entries.
# describe.py reads the format. A name can hold anything but a slash, so it goes between two.

path=$1 how=$2
format='%f %s %u %g %h %X %Y %y '

# An entry may be removed meanwhile, so after a failure, try each one that is still there.
describe() {
	[ $# != 0 ] || return 0
	text=$(stat -c "$format%n/" "$@") && printf '%s\n' "$text" && return
	for entry; do
		stat -c "$format%n/" "$entry" || { [ ! -e "$entry" ] && [ ! -L "$entry" ]; } || exit
	done
}

case $how in
link) stat -c "$format.//" -- "$path" || exit ;;
follow) stat -L -c "$format.//" -- "$path" || exit ;;
list)
	stat -L -- "$path" >/dev/null || exit
	[ -d "$path" ] || fail ENOTDIR
	{ [ -r "$path" ] && cd -P -- "$path"; } || fail EACCES
	set --
	for name in ./* ./.[!.]* ./..?*; do
		[ -e "$name" ] || [ -L "$name" ] || continue
		set -- "$@" "$name"
		[ $# -lt 200 ] || { describe "$@" && set --; }
	done
	describe "$@"
	;;
esac
echo ok >&2
