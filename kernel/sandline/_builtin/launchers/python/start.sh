# shellcheck shell=sh disable=SC2154
# Runs the first Python that works. Given: sl_tag, sl_boot (its code), and the candidates in "$@".
# This is sent as one line, so each line ends in ; or an opener.
#
# Python sends USR1 when it begins to read its modules, after which no other can have a turn, and
# USR2 when it has taken the connection. This shell then stays, to reap it.
# Without a Python it stays too, because Podman can drop the output of one that leaves input unread.
export "$sl_tag=launcher";
printf sandline 2>/dev/null >/proc/self/comm;
trap : HUP INT QUIT TERM;
trap sl_stop=yes USR1;
trap exit USR2;
printf 'sandline:%s\n' starting >&2;
sl_stop='';
for sl_program; do
	command -v "$sl_program" >/dev/null || continue;
	"$sl_program" -IS -c "$sl_boot" $$ "$sl_program";
	[ -z "$sl_stop" ] || break;
done;
printf 'sandline:%s\n' unusable >&2;
while read -r _; do :; done
