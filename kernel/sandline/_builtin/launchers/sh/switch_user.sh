# shellcheck shell=sh
# USER DIRECTORY ARGV...: run ARGV as another user. Sent as one line, so lines end in ; or an opener.
# BusyBox's id takes no number.
sl_name=$(id -un -- "$1" 2>/dev/null) || sl_name=$(while IFS=: read -r sl_name _ sl_id _; do
	[ "$sl_id" = "$1" ] && echo "$sl_name" && exit;
done </etc/passwd; exit 1) || { echo "there is no user $1" >&2; exit 1; };
cd "$2" 2>/dev/null || cd / || exit;
shift 2;
case $(id -u) in
"$(id -u -- "$sl_name")") exec "$@" ;;
0) sl_sh=/bin/sh; [ -x $sl_sh ] || sl_sh=$(command -v sh);
	exec su -s "$sl_sh" -- "$sl_name" -c 'exec "$@"' sh "$@" ;;
*) exec sudo -n -u "$sl_name" -- "$@" ;;
esac
