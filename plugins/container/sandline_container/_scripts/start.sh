# shellcheck shell=sh
# DIRECTORY NAME ENGINE...: start a container, with its stdin on a pipe that reaper.sh holds open.
# If even the reaper is killed, the container's first process sees end-of-file, and exits.

directory=$1 name=$2 program=$3
shift 3
case $program in [!/]*/*) program=$PWD/$program ;; esac
# Podman leaves a file named `oom` in the directory that it was started from.
cd "$directory" && "$program" "$@" start "$name" || exit
# shellcheck disable=SC2094
exec 4<>stdin 3<stdin 4>&-
"$program" "$@" attach --sig-proxy=false "$name" <&3 >/dev/null 2>&1 &
