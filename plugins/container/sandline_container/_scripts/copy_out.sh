# shellcheck shell=sh
# DIRECTORY COMMAND...: unpack the archive that an engine's `cp` prints, and print the name of the
# one file or directory in it. If COMMAND uses sudo, a direct copy would belong to root, and we
# might not be able to read it. The files that we unpack belong to us.

directory=$1
shift
mkdir -p -- "$directory/files" && "$@" >"$directory/tar" || exit
cd -- "$directory/files" && tar -xof ../tar || exit
chmod -R u+rwX .
for name in * .[!.]* ..?*; do
	if [ -e "$name" ] || [ -L "$name" ]; then printf %s "$name"; fi
done
