# shellcheck shell=sh disable=SC2034,SC3040

# sl_pipe FD: open the read end of a new, empty pipe, with no fork and no file.
# Opening /proc/self/fd/FD for writing then gives a write end, as often as needed.
sl_pipe() {
	if [ "${BASH_VERSION-}" ]; then
		# Before 5.1, bash keeps here-documents in files.
		set +o posix
		eval "exec $1< <(:)"
	else
		eval "exec $1<<END
			.
			END"
		read -r sl_line <&"$1"
	fi
}
