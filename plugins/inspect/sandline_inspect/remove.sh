# shellcheck shell=sh
# DIRECTORY: remove a sample's directory, and nothing that a link or a mount in it leads to.

# The name is random and needs no escaping, so it alone identifies the directory.
if cut -d' ' -f5 /proc/self/mountinfo | grep -qF "/${1##*/}"; then
	echo "something is mounted in it" >&2
	exit 1
fi

# Directories only: a file may be a hard link, whose mode is shared with one outside.
unlock() {
	[ -d "$1" ] && [ ! -L "$1" ] || return 0
	chmod u+rwx -- "$1" 2>/dev/null
	for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
		unlock "$entry"
	done
}

rm -rf -- "$1" 2>/dev/null && exit
unlock "$1"
rm -rf -- "$1"
