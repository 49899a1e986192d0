# shellcheck shell=sh disable=SC2034,SC3040

# sl_pipe FD: open the read end of a new, empty pipe, without a fork or a file.
# To get a write end, open /proc/self/fd/FD for writing.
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
