# shellcheck shell=sh disable=SC2013
# NAME: kill the step that Podman is running for a sandbox's build, so that the build fails.
# Podman removes its working container after a failed build, but not if Podman itself is killed.

for path in $(grep -als "SANDLINE_BUILD=$1" /proc/[0-9]*/environ); do
	pid=${path#/proc/} pid=${pid%/*}
	if grep -aqs '^buildah-oci-runtime' "/proc/$pid/cmdline"; then kill "$pid"; fi
done
