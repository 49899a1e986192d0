# shellcheck shell=sh disable=SC2154,SC2086,SC2034
# Strays: daemons that no tag traces to a command. Given: tag and limit_tag.
#
# Where the limit on file locks cannot be set, as under gVisor, `env -i setsid` leaves a daemon with
# no tag. There, launch.sh gives every command the same OOM adjustment, which has too few values to
# name one command. It shows only that a daemon is this sandbox's.

# find_strays TIME: set $strays to those that started at that time or later, outside $sessions.
find_strays() {
	strays=''
	[ "$oom_tag" ] || return 0
	list_processes || exit
	for row in $output; do
		parse "$row" && [ "$start" -ge "$1" ] || continue
		has_oom_tag "$pid" || continue
		has_oom_tag "$parent" && continue
		case " $sessions " in *" $session "*) continue ;; esac
		slurp "/proc/$pid/environ"
		case $text in *SANDLINE_????????????????=*) continue ;; esac
		slurp "/proc/$parent/environ"
		case $text in *"$tag=worker-"*) continue ;; esac
		strays="$strays $pid"
	done
}

has_oom_tag() {
	slurp "/proc/$1/oom_score_adj"
	[ "$text" = "$oom_tag" ]
}

# note_start ID UPTIME
note_start() {
	[ "$oom_tag" ] || return 0
	clock "$2"
	eval "start_$1=$((now - 1))" # the uptime may have been rounded up
}

# may_have_strayed ID...: whether there is a stray that one of these commands may have started.
may_have_strayed() {
	[ "$oom_tag" ] || return
	select_all
	earliest=''
	for id; do
		eval "start=\${start_$id-0}"
		[ "${earliest:=$start}" -le "$start" ] || earliest=$start
	done
	find_strays "$earliest"
	[ "$strays" ]
}

oom_tag=''
# shellcheck disable=SC3045 # as in launch.sh
(ulimit -Sx "${limit_tag}0" || ulimit -Sw "${limit_tag}0") 2>/dev/null ||
	oom_tag=$((100 + limit_tag % 900))
