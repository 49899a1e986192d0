# shellcheck shell=sh disable=SC2034,SC2086,SC3013 # dash, bash and BusyBox all have -ef
# Says where this shell is, and waits for leave to go on. It needs no tool.
# This is sent as one line, so each line ends in ; or an opener.
#
# The boot id names the machine. The time at which PID 1 started names the PID namespace, and the
# id of the first mount names the mount namespace. The state `outside` means that /proc, or this
# shell, is not in the PID namespace that its children will be in.
sl_boot='' sl_init='' sl_mount='' sl_pid=$$ sl_state=usable;
{
	read -r sl_boot </proc/sys/kernel/random/boot_id;
	read -r sl_init </proc/1/stat;
	read -r sl_pid sl_rest </proc/self/stat;
	read -r sl_mount sl_rest </proc/self/mountinfo;
} 2>/dev/null;
set -- ${sl_init##*) };
[ $sl_pid = $$ ] || sl_state=outside;
sl_ns=/proc/self/ns/pid;
[ ! -L ${sl_ns}_for_children ] || [ $sl_ns -ef ${sl_ns}_for_children ] || sl_state=outside;
if [ -t 0 ] || [ -t 1 ]; then sl_state=terminal; fi;
printf 'sandline:%s %s;\n' "$sl_state" "$sl_boot/${20-}/$sl_mount";
read -r sl_rest || exit;
# After `sudo -u`, the directory that we inherit is often closed to us.
if [ ! -d "$PWD/." ]; then cd "${HOME:-/}" 2>/dev/null || cd / || exit; unset OLDPWD; fi;
