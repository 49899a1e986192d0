# shellcheck shell=sh
# Prints the user's id and name, the working directory and each network device, one per line.

if ! command -v bash >/dev/null; then
	echo "Harbor's commands need bash; install it there" >&2
	exit 1
fi
id -u
name=$(id -un 2>/dev/null)
echo "$name"
pwd
sed -n 's/^ *\([^ :]*\):.*/\1/p' /proc/net/dev
