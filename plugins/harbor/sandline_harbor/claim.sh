# shellcheck shell=sh
# A root serves one trial: whatever an agent left anywhere in it would count for the next.

refuse() {
	echo "$*" >&2
	exit 1
}

mark=/.sandline-trial
used="another trial is using it or has used it; give each trial a new container or machine"

[ -e "$mark" ] && refuse "$used"
for path in /solution/* /logs/verifier/reward.*; do
	[ -e "$path" ] && refuse "it holds $path, as after an earlier trial; start from a clean image"
done
# Of trials that get here together, mkdir lets one through.
error=$(mkdir "$mark" 2>&1) && exit
[ -e "$mark" ] && refuse "$used"
refuse "Harbor must write to /; make it writable ($error)"
