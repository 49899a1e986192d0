# shellcheck shell=sh
# claim.sh MARKER NEW [in_place]: print a directory that no other attempt has worked in.
# Only one mkdir of the marker can succeed, however many tasks or batches try.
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
	# A later attempt can start as cleanly in a new directory.
	mkdir "$marker/was-empty"
	exec echo .
fi
mkdir "$new"
echo "$new"
