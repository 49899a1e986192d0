# shellcheck shell=sh disable=SC2154,SC3040
# Runs "$@" on pipes, and carries them over the raw terminal. _framing.py describes the protocol.
# The client sets sl_nonce, sl_frame (the most bytes in a frame of output), sl_stdout_window,
# sl_stderr_window, and sl_lease (seconds to wait for a silent client; 0 to wait forever).
# Every name starts with sl_, so that none changes a variable that the program inherits.
#
# File descriptors, once the program has started:
#   0, 1  the terminal
#   3     the program's stdin
#   4     the lock for writing to the program's stdin
#   5, 7  credit for stderr and for stdout
#   6     messages from subshells
#   8     the next record's number
#   9     the lock on that number

# sl_open FD: opens the read end of a new pipe as FD. Other shells make a pipe for a here-document,
# but bash may use a file, so it gets a process substitution.
sl_open() {
	case ${BASH_VERSION-} in
	'') eval "exec $1<<END$sl_newline.${sl_newline}END" && read -r sl_word <&"$1" ;;
	*) set +o posix && eval "exec $1< <(:)" ;;
	esac
}

# sl_queue FD: opens a new pipe as FD, for both reading and writing.
sl_queue() {
	sl_open "$1" && eval "exec $1<>/proc/self/fd/$1"
}

sl_print() {
	printf '\365%s%s|%s;' "$sl_nonce" "$1" "$1"
}

# sl_record KIND VALUE: takes the lock and prints the next numbered record. The caller releases the
# lock once the record has reached the terminal.
sl_record() {
	read -r sl_word <&9
	read -r sl_number <&8
	echo $((sl_number + 1)) >&8
	sl_print "$1$sl_number $2"
}

sl_send() {
	sl_record "$@"
	echo >&9
}

# Reports why the program cannot start. Waits before exiting, because a terminal that closes may
# drop its last output.
sl_fail() {
	sl_print "F0 $1"
	while read -r sl_word; do :; done
	exit
}

# Copies the result of one read to stdout. Sets sl_size to its length, or to -1 on failure.
sl_copy() {
	sl_size=-1
	if [ "$sl_dd_counts" ]; then
		dd bs="$sl_frame" count=1 2>&3 && read -r sl_word <&3 && read -r sl_word <&3
	else
		{ dd bs="$sl_frame" count=1 | tee /proc/self/fd/5 5>&1 >&4 | wc -c >&3; } 4>&1
	fi && read -r sl_size sl_word <&3
}

sl_stdout_frame() {
	sl_copy
	sl_send O "$sl_size"
}

# Sends the whole frame in one write. Linux never interleaves two writes to a terminal, so stdout
# cannot get into the middle of it.
sl_stderr_frame() {
	{
		sl_print 'S0 '
		sl_copy
		sl_record E "$sl_size"
		echo "$sl_size" >&3
	} | dd bs=$((sl_frame + 100)) count=1 iflag=fullblock
	echo >&9
	read -r sl_size <&3
}

# sl_pump FRAMER WINDOW: sends a stream until EOF, pausing whenever its credit runs out.
sl_pump() {
	sl_queue 3
	sl_credit=$2
	while "$1" && [ "$sl_size" -gt 0 ]; do
		sl_credit=$((sl_credit - 2 - sl_size / 1024))
		while [ "$sl_credit" -le 0 ] && read -r sl_word <&7; do
			sl_credit=$((sl_credit + sl_word))
		done
	done
}

# Passes one frame of input to the program. dd buffers the frame, so a program that does not read
# cannot block the terminal. dd writes nothing until it has the whole frame, so the frame's leading
# newline signals that the terminal can be read again.
sl_take_input() {
	dd bs=$(($1 + 1)) count=1 iflag=fullblock <&7 | {
		read -r sl_word
		read -r sl_word <&7
		echo "$sl_word" >&6
		[ "$sl_word" = "$sl_nonce" ] || exit
		read -r sl_word <&4
		sl_send A ''
		cat >&3
		echo >&4
	}
}

# The terminal may outlive the client, so kill this process group after a whole lease of silence.
sl_watch_lease() {
	trap 'sl_heard=yes' USR1
	sl_heard=yes
	while [ "$sl_heard" ]; do
		sl_heard=''
		sleep "$sl_lease" || sl_heard=yes
	done
	kill -KILL 0
}

# Handles the client's lines until it reads `input` or `eof`, which it passes to sl_serve. It runs
# in a subshell with no children, because in BusyBox a child's exit can interrupt a read or a write.
sl_listen() {
	while read -r sl_verb sl_line_number sl_value; do
		[ "$sl_line_number" = "$sl_expected" ] || return
		sl_expected=$((sl_expected + 1))
		# If the watcher was killed, its id may be another's by now.
		[ "/proc/$sl_watcher/fd/6" -ef /proc/self/fd/6 ] && kill -USR1 "$sl_watcher"
		case $sl_verb in
		stdout) echo "$sl_value" >&7 ;;
		stderr) echo "$sl_value" >&5 ;;
		ping) sl_send P '' ;;
		input | eof) echo "$sl_verb $sl_expected $sl_value" >&6 && return ;;
		quit) break ;;
		*) return 1 ;;
		esac
	done
	kill -KILL 0
}

# Returns only if input was lost.
sl_serve() {
	sl_expected=0
	while (sl_listen) && read -r sl_verb sl_expected sl_value <&6; do
		if [ "$sl_verb" = eof ]; then
			exec 3>&-
			continue
		fi
		{ sl_take_input "$sl_value" & } 7<&0
		read -r sl_word <&6
		[ "$sl_word" = "$sl_nonce" ] || return
		jobs >/dev/null # lets the shell forget the frames that are done
	done
}

exec 2>/dev/null
sl_newline=${IFS#??}
# Most dds end their report with a count of bytes, which saves two processes for each frame.
case $(LC_ALL=C dd count=0 2>&1 </dev/null) in
*out?0\ bytes*) sl_dd_counts=yes sl_counters='' ;;
*) sl_dd_counts='' sl_counters='tee wc' ;;
esac
for sl_word in cat setsid sleep $sl_counters; do
	command -v "$sl_word" >/dev/null || sl_fail "it lacks $sl_word"
done
for sl_word in 3 4 5 6; do sl_open "$sl_word"; done
[ -p /proc/self/fd/6 ] || sl_fail "it lacks /proc, or dash or bash as sh"

# Open the program's stdin for writing before it starts, or it might see EOF.
exec 7>/proc/self/fd/3
# The second setsid has to fork, which detaches the program so that it survives the terminal's
# removal. Starting it with & instead would make it ignore INT and QUIT.
# shellcheck disable=SC2016
setsid setsid sh -c 'exec 4>&2 2>/dev/null; (exec "$@" 2>&4 3>&- 4>&-); echo $? >&3' sh "$@" \
	<&3 >/proc/self/fd/4 2>/proc/self/fd/5 3>/proc/self/fd/6 4<&- 5<&- 6<&- 7<&- 8<&- 9<&-
exec 3>&7 7>&-

# TERM is ignored so that a command's `pkill dd` does not break the connection. The framing
# survives `pkill sh` too, but the launcher's own shells do not.
export LC_ALL=C
trap '' TERM USR1
cd / || exit
sl_queue 8 && echo 0 >&8
sl_queue 9 && echo >&9

sl_queue 7
{
	exec <&5 3>&- 4<&- 5<&- 6<&-
	sl_pump sl_stderr_frame "$sl_stderr_window"
} &
exec 5<&7
sl_queue 7
{
	exec <&4 3>&- 4<&-
	sl_pump sl_stdout_frame "$sl_stdout_window"
	read -r sl_word <&6 && sl_send X "$sl_word"
} &
sl_queue 4 && echo >&4
sl_queue 6

sl_watcher=''
if [ "$sl_lease" != 0 ]; then
	{ exec 3>&- && sl_watch_lease; } &
	sl_watcher=$!
fi

sl_serve
# Input was lost. Nothing after the gap can be trusted, so wait for the terminal to close.
(sl_send B '')
cat >/dev/null
kill -KILL 0
