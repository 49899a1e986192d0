# shellcheck shell=sh

# send MODE SIZE COMMAND...: run a command that writes the same bytes to stdout and to descriptor 4,
# and report their digest. SIZE is only a hint.
send() {
	mode=$1 size=$2
	shift 2
	# A pipeline hides failures in its early stages, so they report on descriptor 5.
	{
		report=$({ { "$@" 4>&1 >&3 || echo failed >&5; } | sha256 "$size"; } 5>&1)
	} 3>&1 || exit
	case $report in *failed*) exit 1 ;; esac
	echo "ok $mode ${report%% *}" >&2
}
