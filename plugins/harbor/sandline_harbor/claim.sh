# shellcheck shell=sh
# Marks this root file system as used, or fails if it was used before. It can serve only one trial,
# because any file that one agent left in it could affect the next trial's score.

refuse() {
	echo "$*" >&2
	exit 1
}

mark=/.sandline-trial
used="another trial is using it or has used it; give each trial a new container or machine"

[ -e "$mark" ] && refuse "$used"
for path in /solution/* /logs/verifier/reward.*; do
	[ -e "$path" ] && refuse "it already has $path, perhaps from an earlier trial; start from a clean image"
done
# If several trials get here at once, mkdir succeeds for only one of them.
error=$(mkdir "$mark" 2>&1) && exit
[ -e "$mark" ] && refuse "$used"
refuse "Harbor must write to /; make it writable ($error)"
