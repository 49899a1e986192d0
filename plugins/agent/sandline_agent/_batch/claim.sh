# shellcheck shell=sh
# claim.sh MARKER NEW [in_place]: print a directory that no other attempt has worked in.
# That is the new subdirectory NEW or, with in_place, the current directory. Creating MARKER claims
# the current directory: only one mkdir can succeed, however many tasks or batches try.
# Exits with 100 if the directory is already claimed, unless it was empty at the time.
set -e
marker=$1 new=$2

if [ "$3" ] && [ ! -d "$marker/was-empty" ]; then
	if ! mkdir "$marker"; then
		[ -d "$marker" ] && exit 100
		exit 1
	fi
	for entry in * .[!.]* ..?*; do
		if [ "$entry" != "$marker" ] && { [ -e "$entry" ] || [ -L "$entry" ]; }; then
			exec echo .
		fi
	done
	# The directory is empty, so a later attempt can use a new subdirectory instead.
	mkdir "$marker/was-empty"
	exec echo .
fi
mkdir "$new"
echo "$new"
