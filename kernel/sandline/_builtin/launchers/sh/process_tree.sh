# shellcheck shell=sh disable=SC2154,SC2086,SC2013
# Finding and killing process trees.
# Given: tag (a variable's name) and limit_tag (a ulimit value), which both mark our processes.

# tagged PATTERN [limits]: list the processes whose variable $tag matches PATTERN.
# With `limits`, also list those whose limit tag matches.
tagged() {
	for path in $(grep -lsE $nul_lines "^$tag=($1)\$|Max file locks +$limit_tag($1) " \
		/proc/[0-9]*/environ ${2:+/proc/[0-9]*/limits}); do
		path=${path#/proc/}
		echo "${path%/*}"
	done
}

# Lists pid:state:parent:session:threads:start. The pid comes from the file's name, since a
# process can put anything, newlines included, in its own name.
processes() {
	grep -asH '' /proc/[0-9]*/stat |
		sed -n 's|^/proc/\([0-9]*\)/stat:.*) |\1 |; y/ /:/; /^[0-9]/p' |
		cut -d: -f1,2,3,5,19,21
}

# Sets pid, parent, session and start from one row. Fails for a process that has exited.
parse() {
	IFS=:
	set -- $1
	unset IFS
	pid=$1 parent=${3-} session=${4-} start=${6-}
	[ "$start" ] && [ "$2:$5" != Z:1 ]
}

# Sets $now in hundredths of a second since boot, the unit of a process's start time.
clock() {
	read -r now _ </proc/uptime
	now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# Sets $members to the live processes of the tree that $pattern, $roots and $sessions select. A
# process that dropped its tags is found by its session or its parent. Once seen, it is remembered
# in $seen, in case it then loses those too.
find_members() {
	say tick # a heartbeat, since several scans on a busy machine can take a long time
	marks=" $seen "
	for pid in $roots $(tagged "$pattern" limits); do marks="$marks=$pid "; done
	for session in $sessions; do marks="$marks@$session "; done
	rest=$(processes) members='' roots='' seen='' grown=yes
	while [ "$grown" ]; do
		rows=$rest rest='' grown=''
		for row in $rows; do
			parse "$row" || continue
			# On a terminal, our own shell is the session leader or its child. It must survive to
			# report the status, so do not match it by session. The command is still found as a
			# root, and its children by their parent.
			case $session in "$pid" | "$parent") session=none ;; esac
			case $marks in
			*" =$pid "* | *" $pid:$start "* | *" <$parent "* | *" @$session "*)
				members="$members $pid" seen="$seen $pid:$start" grown=yes
				marks="$marks<$pid @$pid "
				;;
			*) rest="$rest $row" ;;
			esac
		done
	done
	[ "$members" ]
}

# Kills the selected tree: TERM, then KILL after two seconds. Fails if any process survives.
kill_tree() {
	frozen=''
	# Freeze the tree until it stops growing, so that no child is born between the list and TERM.
	for _ in 1 2 3 4 5 6 7 8; do
		find_members || return 0
		[ "$members" = "$frozen" ] && break
		frozen=$members
		kill -STOP $frozen
	done
	kill -TERM $frozen
	kill -CONT $frozen
	clock
	grace=$((now + 200)) kills=0
	while find_members; do
		clock
		if [ "$now" -ge "$grace" ]; then
			[ $((kills += 1)) -gt 100 ] && return 1
			# Stop them all first, or a reader could act on the EOF from its writer's death.
			kill -STOP $members
			kill -KILL $members
		fi
		sleep 0.03
	done
}
