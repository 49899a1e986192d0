# shellcheck shell=sh disable=SC2013
# NAME: end the step that Podman is running for a sandbox's build. A build that fails removes its
# working container, whereas one that is signalled leaves it behind.

for path in $(grep -als "SANDLINE_BUILD=$1" /proc/[0-9]*/environ); do
	pid=${path#/proc/} pid=${pid%/*}
	if grep -aqs '^buildah-oci-runtime' "/proc/$pid/cmdline"; then kill "$pid"; fi
done
