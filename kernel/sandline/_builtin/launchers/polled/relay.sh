# shellcheck shell=sh disable=SC2094
# Holds a program's pipes between the calls of a service that only runs command lines.
# Arguments: an operation, a nonce for the reply, and the operation's own.
#
# `start` saves this script in a private directory, and later calls run that copy. The keeper is a
# process group that outlives the calls. Calls are numbered, so running one twice does no harm.
#
#   in, out      FIFOs: the program's stdin, and its stdout and stderr
#   next, bell   FIFOs: a call asks for a piece of output, and the keeper says that it is ready
#   stop         a FIFO: a word ends the keeper, and an empty line tests that it is there
#   piece, state the latest piece of output, and its number
#   turn.N       the next piece of input is number N
#   alive        the client has called during this lease
sl_operation=$1 sl_nonce=$2 sl_dir=${0%/*}
shift 2

reply() {
	printf '%s[%s]%s\n' "$sl_nonce" "$*" "$sl_nonce"
	exit
}

# These open a FIFO as descriptor 9, without blocking if nothing has its other end.
reading() { exec 8<>"$sl_dir/$1" 9<"$sl_dir/$1" 8<&-; }
writing() { exec 8<>"$sl_dir/$1" 9>"$sl_dir/$1" 8<&-; }

tell() { writing "$1" && echo "$2" >&9; }

# Arguments: the directory's name, the size of a piece, the lease. $0 is this script's text.
start() {
	for sl_tool in dd mkdir mkfifo rm setsid sha256sum sleep; do
		command -v $sl_tool >/dev/null || reply lacks $sl_tool
	done
	# Commands are less likely to empty or fill /dev/shm than /tmp.
	for sl_dir in /dev/shm "${TMPDIR:-/tmp}" /tmp; do
		sl_dir=$sl_dir/$1
		# shellcheck disable=SC3067
		[ ! -h "$sl_dir" ] && [ -O "$sl_dir" ] && reply ok "$sl_dir"
		mkdir -m 700 "$sl_dir" || continue
		if (cd "$sl_dir" && mkfifo in out next bell stop && printf %s "$0" >relay && : >turn.1); then
			# This waits until the keeper has left the call's process group.
			[ "$(setsid sh "$sl_dir/relay" keep - "$2" "$3" </dev/null &)" ] && reply ok "$sl_dir"
		fi
		rm -rf "$sl_dir"
	done
	reply unwritable
}

keep() {
	exec 7<>"$sl_dir/in" 3<"$sl_dir/in" 4>"$sl_dir/in"
	exec 7<>"$sl_dir/out" 5<"$sl_dir/out" 6>"$sl_dir/out" 7<&-
	# The first line of input says what to run.
	# shellcheck disable=SC2016
	setsid sh -c 'read -r sl_line && eval "exec $sl_line"' <&3 >&6 2>&6 3<&- 4>&- 5<&- 6>&- &
	cd "$sl_dir" || exit
	exec 3<>next 6<>bell 7<>stop
	echo 0 ready >state
	echo started
	exec >/dev/null
	{ pump "$1"; finish; } &
	{ await_silence "$2"; finish; } &
	while read -r sl_word <&7 && [ ! "$sl_word" ]; do :; done
	finish
}

# A command such as `killall sleep` must not break the connection, so a killed tool is run again.
was_killed() { [ $? -gt 128 ]; }

await_silence() {
	while sleep "$1"; was_killed || rm alive; do :; done
}

# A call never reads `out` itself, because it could be cut off between reading and replying.
pump() {
	sl_number=1
	while read -r sl_asked <&3; do
		[ "$sl_asked" = $sl_number ] || continue
		echo $sl_number awaited >state
		until dd bs="$1" count=1 <&5 >piece; do
			was_killed && [ ! -s piece ] || return
		done
		echo $sl_number ready >state || return
		echo $sl_number >&6
		sl_number=$((sl_number + 1))
	done
}

# The program has a session of its own, and sees only that its connection has broken.
finish() {
	rm -rf "$sl_dir"
	kill -s KILL 0
}

# Arguments: how many bytes to return, and padding that ends in a dot.
probe() {
	tell stop '' || reply gone
	case $2 in *.) dd if=/dev/urandom bs="$1" count=1 >"$sl_dir/piece" && reply_with_piece ;; esac
}

# Arguments: the piece's number, the hash of its base64, and that base64.
send() {
	[ "$(printf %s "$3" | sha256sum)" = "$2  -" ] || reply damaged
	# Only one run of this call can remove the file.
	if rm "$sl_dir/turn.$1"; then
		writing in
		printf %s "$3" | base64 -d >&9 || reply closed
		: >"$sl_dir/turn.$(($1 + 1))"
	fi
	[ -e "$sl_dir/turn.$(($1 + 1))" ] && reply ok
	reply repeated
}

# Arguments: the piece's number, and how long to wait for it. An empty piece is the end.
receive() {
	: >"$sl_dir/alive"
	read -r sl_state <"$sl_dir/state"
	[ "$sl_state" = "$1 ready" ] && reply_with_piece
	[ "$sl_state" = "$1 awaited" ] || tell next "$1" || reply gone
	reading bell
	sleep "$2" >/dev/null &
	sl_timer=$!
	{
		while read -r sl_rung <&9 && [ "$sl_rung" != "$1" ]; do :; done
		kill -s KILL $sl_timer
	} >/dev/null &
	wait $sl_timer || was_killed || exit
	kill -s KILL $!
	wait
	read -r sl_state <"$sl_dir/state"
	[ "$sl_state" = "$1 ready" ] && reply_with_piece
	tell stop '' || reply gone
	reply idle
}

reply_with_piece() {
	printf '%s[ok ' "$sl_nonce"
	sha256sum <"$sl_dir/piece"
	base64 <"$sl_dir/piece"
	printf ']%s\n' "$sl_nonce"
	exit
}

stop() {
	reading bell
	exec 7<&9
	tell stop now
	while read -r _ <&7; do :; done
	rm -rf "$sl_dir"
	reply ok
}

# Telling a dead keeper must fail, and not kill this call. The program must not inherit that.
case $sl_operation in start | keep) ;; *) trap '' PIPE ;; esac
exec 2>/dev/null
case $sl_operation in
start) start "$@" ;;
keep) keep "$@" ;;
probe) probe "$@" ;;
send) send "$@" ;;
receive) receive "$@" ;;
stop) stop ;;
esac
