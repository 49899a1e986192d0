# shellcheck shell=sh disable=SC2086
# Says where this shell is, and waits for leave to go on. It needs no tool.
# This is sent as one line, so each line ends in ; or an opener.
#
# The boot id names the machine. The time at which PID 1 started names the PID namespace, and the
# id of the first mount names the mount namespace.
sl_boot='' sl_init='' sl_mount='' sl_streams=pipes;
{
	read -r sl_boot </proc/sys/kernel/random/boot_id;
	read -r sl_init </proc/1/stat;
	read -r sl_mount sl_rest </proc/self/mountinfo;
} 2>/dev/null;
set -- ${sl_init##*) };
if [ -t 0 ] || [ -t 1 ]; then sl_streams=terminal; fi;
printf 'sandline:%s %s;\n' "$sl_streams" "$sl_boot/${20-}/$sl_mount";
read -r sl_rest || exit;
