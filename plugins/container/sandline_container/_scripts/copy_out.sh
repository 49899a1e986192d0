# shellcheck shell=sh
# DIRECTORY COMMAND...: unpack the archive that an engine's `cp` prints, and print the name of the
# one file or directory in it. Unlike a direct copy, this is ours to read if COMMAND uses sudo.

directory=$1
shift
mkdir -p -- "$directory/files" && "$@" >"$directory/tar" || exit
cd -- "$directory/files" && tar -xof ../tar || exit
chmod -R u+rwX .
for name in * .[!.]* ..?*; do
	if [ -e "$name" ] || [ -L "$name" ]; then printf %s "$name"; fi
done
