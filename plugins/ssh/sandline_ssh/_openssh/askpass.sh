#!/bin/sh
# Answers ssh's prompt, $1. An ssh that a ProxyCommand runs has another id, and gets no password.
case $1 in
"Enter passphrase for "*) printf '%s\n' "${SANDLINE_SSH_PASSPHRASE?}" ;;
*[Pp]assword* | *[Pp]asscode*)
	[ "$PPID" = "$SANDLINE_SSH_PID" ] && printf '%s\n' "${SANDLINE_SSH_PASSWORD?}"
	;;
*) exit 1 ;;
esac
