# shellcheck shell=sh disable=SC2154,SC2086
# Detecting that the memory limit killed a command. Given: sl_private (set if / is private).
#
# Linux counts OOM kills only for a whole cgroup. So if the count rose while a command ran, we blame
# the command only when no other process can have been the victim.

# Sets sl_kills. The file has lines such as "oom_kill 3".
sl_count_kills() {
	sl_kills=''
	while read -r sl_word sl_line; do
		[ "$sl_word" != oom_kill ] || sl_kills=$sl_line
	done <"$sl_events"
}

# PID: sets sl_faults to the page faults of a live process and its children. They rise when it forks.
sl_count_faults() {
	read -r sl_line <"/proc/$1/stat" || return
	set -- ${sl_line##*) }
	sl_faults=${8-}+${9-}
	[ "${1-Z}" != Z ]
}

# Records the count, and lists the processes that already exist in sl_earlier.
sl_before_command() {
	[ "$sl_events" ] || return 0
	sl_count_kills
	sl_kills_before=$sl_kills sl_earlier='' sl_listed=0
	[ "$sl_limited" ] || return 0
	while read -r sl_pid; do
		# Listing many processes would slow every command.
		[ $((sl_listed += 1)) -le 200 ] || { sl_earlier='' && break; }
		# Our own helpers of these names come and go, and are too small to be victims.
		sl_count_faults "$sl_pid" || continue
		case $sl_line in *'(cat) '* | *'(sleep) '*) continue ;; esac
		sl_earlier="$sl_earlier $sl_pid:$sl_faults"
	done <"${sl_events%/*}/cgroup.procs"
}

# Prints O0 if the limit killed nothing, O1 if it killed a process of this command, or nothing.
sl_after_command() {
	[ "$sl_events" ] || return 0
	sl_count_kills
	[ "$sl_kills" ] || return 0
	if [ "$sl_kills" = "$sl_kills_before" ]; then
		sl_mark O0
	elif [ "$sl_earlier" ] && sl_others_survived; then
		sl_mark O1
	fi
}

sl_others_survived() {
	for sl_word in $sl_earlier; do
		sl_pid=${sl_word%:*}
		sl_count_faults "$sl_pid" || return
		# The victim may have been another program's child, unless that program has been idle.
		[ "$sl_status $sl_faults" = "137 ${sl_word#*:}" ] ||
			grep -aqE 'SANDLINE_[0-9a-f]+=(init|timer|supervisor|worker|launcher)' "/proc/$sl_pid/environ" ||
			return
	done
}

# The count applies to this sandbox only if we are in the root of the mounted cgroup tree.
sl_events='' sl_limited=''
for sl_path in ${sl_private:+/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control}; do
	[ -r "$sl_path" ] || continue
	grep -qsx $$ "${sl_path%/*}/cgroup.procs" || continue
	sl_events=$sl_path
	# Without a limit, the file says "max" or a number of 19 digits.
	grep -qsxE '[0-9]{1,18}' "${sl_path%/*}/memory.max" "${sl_path%/*}/memory.limit_in_bytes" &&
		sl_limited=yes
done
