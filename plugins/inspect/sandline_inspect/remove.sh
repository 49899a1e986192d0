# shellcheck shell=sh
# DIRECTORY...: remove a sample's directories, without following symlinks or entering mounts.

# Makes read-only directories removable. It leaves files alone, because a file may be a hard link
# that shares its mode with a file outside the sample's directory.
unlock() {
	[ -d "$1" ] && [ ! -L "$1" ] || return 0
	chmod u+rwx -- "$1" 2>/dev/null
	for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
		unlock "$entry"
	done
}

for directory; do
	# The name is random and needs no escaping, so it alone identifies the directory.
	if cut -d' ' -f5 /proc/self/mountinfo | grep -qF "/${directory##*/}"; then
		echo "something is mounted in it" >&2
		exit 1
	fi
	rm -rf -- "$directory" 2>/dev/null && continue
	unlock "$directory"
	rm -rf -- "$directory" || exit
done
