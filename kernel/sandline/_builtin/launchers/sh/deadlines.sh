# shellcheck shell=sh disable=SC2154,SC2086
# Commands' timeouts. The client gets one verdict for each command that has one: "in-time", or
# "expired" once its tree is gone. $timed lists these commands, and some that have since ended.

# set_deadline ID UPTIME HUNDREDTHS
set_deadline() {
	clock "$2"
	eval "deadline_$1=$((now + $3)) checked_$1=$now"
	timed="$timed $1"
	start_timers
}

# take_deadline ID: move it into $deadline. Fails if there is none, or the verdict has been given.
take_deadline() {
	eval "deadline=\${deadline_$1-}"
	unset "deadline_$1" "checked_$1"
	[ "$deadline" ]
}

# judge ID UPTIME: give the verdict on a command that exited at that time.
judge() {
	take_deadline "$1" || return 0
	clock "$2"
	if [ "$now" -le "$deadline" ]; then
		say "in-time ok $1"
	else
		start_stopper expired "$1" "$1"
	fi
}

# Whether one of a command's relays is waiting for room to write.
output_is_blocked() {
	eval "set -- \${helpers_$1-}"
	for pid in ${2-} ${3-}; do
		slurp "/proc/$pid/wchan"
		case $text in *writ* | *send*) return 0 ;; esac
	done
	return 1
}

# $client_spoke says whether the client has been heard since the last check.
check_deadlines() {
	clock
	pending='' overdue=''
	for id in $timed; do
		eval "deadline=\${deadline_$id-} checked=\${checked_$id-} record=\${running_$id-}"
		[ "$deadline" ] || continue
		if [ ! "$client_spoke" ] && output_is_blocked "$id"; then
			deadline=$((deadline + now - checked))
		fi
		eval "deadline_$id=$deadline checked_$id=$now"
		# If it has exited, its "ended" is on the way and says when.
		if [ "$now" -gt "$deadline" ] && has_not_exited "${record%:*}"; then
			take_deadline "$id"
			overdue="$overdue $id"
		else
			pending="$pending $id"
		fi
	done
	timed=$pending client_spoke=''
	[ -z "$overdue" ] || start_stopper expired "$overdue" $overdue
}

# Unlike is_alive, this also works for another user's process, and under gVisor for one that does
# not descend from us.
has_not_exited() {
	slurp "/proc/$1/stat"
	set -- ${text##*) }
	[ $# -gt 0 ] && [ "$1:${18}" != Z:1 ]
}

timed='' client_spoke=''
