# shellcheck shell=sh
# DIRECTORY PODMAN...: serve Docker's API at DIRECTORY/api, until stop_api in remove.sh is called.
# The server runs as a background process, because Sandline kills a command's whole process tree.
# That tree would include the containers that the server started, and the DNS server that all of
# Podman's networks share.

directory=$1 program=$2
shift 2
case $program in [!/]*/*) program=$PWD/$program ;; esac
cd "$directory" || exit
"$program" "$@" system service --time=0 "unix://$directory/api" </dev/null >api.log 2>&1 &
echo $! >api.pid
until [ -S api ]; do
	if ! kill -0 $! 2>/dev/null; then
		rm api.pid
		cat api.log >&2
		exit 1
	fi
	sleep 0.01
done
