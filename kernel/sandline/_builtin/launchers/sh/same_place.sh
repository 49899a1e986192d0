# shellcheck shell=sh disable=SC2154,SC3013 # dash, bash and BusyBox all have -ef
# The first worker checks that it shares the supervisor's processes and files. Otherwise nothing
# could kill a command, and a file that one command wrote would be missing for the next.
# Given: sl_tag and sl_supervisor (a pid).

sl_mounts() {
	while read -r sl_line sl_line sl_device sl_root sl_path sl_line; do
		case $sl_path/ in /proc/* | /sys/*) ;; *) echo "$sl_device $sl_root $sl_path" ;; esac
	done <"/proc/$1/mountinfo"
}

sl_refuse() {
	echo "each shell gets a new $1" >&2
	exit 1
}

grep -qs "$sl_tag=supervisor" "/proc/$sl_supervisor/environ" || sl_refuse "machine or PID namespace"
# Two mount namespaces can hold the same files, as under pam_namespace.
[ /proc/self/ns/mnt -ef "/proc/$sl_supervisor/ns/mnt" ] ||
	[ "$(sl_mounts self)" = "$(sl_mounts "$sl_supervisor")" ] || sl_refuse "file system"
