# shellcheck shell=sh disable=SC2154,SC2086,SC2016
# Finding and killing process trees.
# Given: nonce, tag (a variable's name) and limit_tag (a ulimit value). Both tags mark our processes.
#
# Commands use up processes and remove tools, so all of this works with built-ins alone. Tools only
# make it faster. A shell exits when a fork fails, unless the fork is inside `command eval`.

# capture FUNCTION: set $output to what it prints, or to nothing if there is no process to spare.
capture() {
	output=''
	# Try a plain fork first, because a substitution that cannot fork leaks its pipe.
	# The inner eval is for old shells, where a child that met an error would carry on as its parent.
	command eval '(:) && output=$(command eval \"\$@\")'
}

# Sets $text to a file's lines, joined and without NULs.
slurp() {
	text='' part=''
	while IFS= read -r part; do text=$text$part; done <"$1"
	text=$text$part
}

# tagged PATTERN...: set $found to the processes with a tag that matches. Each pattern is used both
# as a glob and as a regular expression, so its only wildcard may be a final [0-9]*.
tagged() {
	found=''
	capture grep_tags "$@"
	case $output in
	*/proc/self/cmdline) ;;
	*) read_tags "$@" ;;
	esac
	for path in ${output%/proc/self/cmdline}; do
		path=${path#/proc/}
		found="$found ${path%/*}"
	done
}

# The last file holds the nonce, so it is listed only if grep ran to the end.
grep_tags() {
	IFS='|'
	set +f
	exec grep -lsE $nul_lines "^$tag=($*)\$|Max file locks +$limit_tag($*) |$nonce" \
		/proc/[0-9]*/environ /proc/[0-9]*/limits /proc/self/cmdline
}

read_tags() {
	output=''
	set +f
	for path in /proc/[0-9]*/environ /proc/[0-9]*/limits; do
		slurp "$path"
		for glob; do
			case $text. in *"$tag="${glob}[!0-9]* | *"Max file locks "*" $limit_tag"${glob}[!0-9]*)
				output="$output $path"
				break
				;;
			esac
		done
	done
	set -f
}

# Sets $output to rows of pid:state:parent:session:threads:start. Fails if /proc cannot be read.
list_processes() {
	capture grep_processes
	case $output in *"$sl_nl"0:*) return ;; esac
	output=''
	set +f
	for path in /proc/[0-9]*/stat; do
		slurp "$path"
		set -- ${text##*) }
		output="$output ${text%% *}:$1:$2:$4:${18}:${20}"
	done
	set -f
	case $output in *" $$:"*) ;; *) return 1 ;; esac
}

# The pid comes from the file's name, since a process can put anything, newlines included, in its
# own name. A last row with the pid 0 shows that every tool ran to the end.
grep_processes() {
	set +f
	grep -asH '' /proc/[0-9]*/stat /proc/self/stat |
		sed -n 's|^/proc/self|/proc/0|; s|^/proc/\([0-9]*\)/stat:.*) |\1 |; y/ /:/; /^[0-9]/p' |
		cut -d: -f1,2,3,5,19,21
}

# Sets pid, parent, session and start from one row. Fails for a process that has exited.
parse() {
	IFS=:
	set -- $1
	unset IFS
	pid=$1 parent=${3-} session=${4-} start=${6-}
	[ "$start" ] && [ "$2:$5" != Z:1 ] && [ "$pid" != 0 ]
}

# clock [UPTIME]: set $now in hundredths of a second since boot, the unit of a process's start time.
clock() {
	now=${1-}
	[ "$now" ] || read -r now _ </proc/uptime
	now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# Sets $members to the live processes of the tree that $patterns, $roots and $sessions select. A
# process that dropped its tags is found by its session or its parent. Once seen, it is remembered
# in $seen, in case it then loses those too.
find_members() {
	say tick # a heartbeat, since several scans on a busy machine can take a long time
	marks=" $seen "
	tagged $patterns
	for pid in $roots $found; do marks="$marks=$pid "; done
	for session in $sessions; do marks="$marks@$session "; done
	list_processes || exit
	rest=$output members='' roots='' seen='' grown=yes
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

# kill_tree [SIGNAL]: send the selected tree TERM, then KILL after two seconds. Fail if any survive.
# SIGNAL is what freezes the tree before each of those: STOP by default, or 0 for no freezing.
kill_tree() {
	frozen='' stop=${1:-STOP}
	# Freeze the tree until it stops growing, so that no child is born between the list and TERM.
	for _ in 1 2 3 4 5 6 7 8; do
		find_members || return 0
		[ "$members" = "$frozen" ] && break
		frozen=$members
		kill -$stop $frozen
	done
	kill -TERM $frozen
	kill -CONT $frozen
	clock
	grace=$((now + 200)) kills=0
	while find_members; do
		clock
		if [ "$now" -ge "$grace" ]; then
			[ $((kills += 1)) -gt 10 ] && [ "$now" -gt $((grace + 500)) ] && return 1
			# Stop them all first, or a reader could act on the EOF from its writer's death.
			kill -$stop $members
			kill -KILL $members
		fi
		command eval 'sleep 0.03'
	done
	return 0
}
