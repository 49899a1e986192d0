# shellcheck shell=sh
# PATTERN: print each match in the command lines of the host's processes. Fail if they cannot be
# listed, since every sandbox would then look abandoned.

if [ -d /proc/self ]; then
	grep -ahosE "$1" /proc/[0-9]*/cmdline
else
	lines=$(ps -A -ww -o args=) || exit
	printf '%s\n' "$lines" | LC_ALL=C grep -aoE "$1"
fi
exit 0
