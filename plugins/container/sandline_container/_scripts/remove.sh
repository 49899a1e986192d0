# shellcheck shell=sh disable=SC2086
# remove KINDS NAME ENGINE...: remove a sandbox's containers, networks and volumes, or else fail.
# KINDS is `container` for a single container, `all` for a project, `not-volumes` or `nothing`.
# With `snapshot`, remove the snapshot of that name instead.

remove() {
	kinds=$1 name=$2
	[ "$kinds" != nothing ] || return 0
	shift 2
	if [ "$kinds" = snapshot ]; then
		remove_snapshot "$@"
		return
	fi
	# Match the name too. If someone commits our container to an image, containers made from that
	# image inherit our labels.
	filter="--filter=label=sandline.sandbox=$name --filter=name=$name"
	force="--force --volumes"
	# Podman would wait ten seconds for each container to stop.
	case $("$@" --version) in [Pp]odman*) force="$force --time=0" ;; esac
	remove_each "ps --all" "rm $force" "$@" || return
	[ "$kinds" = container ] || remove_each "network ls" "network rm" "$@" || return
	[ "$kinds" != all ] || remove_each "volume ls" "volume rm" "$@"
}

# remove_snapshot ENGINE...: take the tag away, and delete the image unless a copy still uses it.
remove_snapshot() {
	tag=localhost/sandline-snapshot:$name
	found=$("$@" image ls --quiet "$tag") || return
	if [ -n "$found" ]; then
		case $("$@" --version) in
		# With --force, Podman would remove the copies too.
		[Pp]odman*) "$@" untag "$tag" "$tag" ;;
		*) "$@" rmi --force "$tag" ;;
		esac >/dev/null || return
	fi
	filter="--filter=dangling=true --filter=label=sandline.snapshot=${name%-kept}"
	found=$("$@" image ls --quiet $filter) || return
	[ -z "$found" ] || "$@" rmi $found >/dev/null 2>&1 || :
}

# remove_each LIST REMOVE ENGINE...
remove_each() {
	list=$1 delete=$2
	shift 2
	for pause in 0 0.2 1 3; do
		sleep "$pause"
		found=$("$@" $list --quiet $filter) || return
		[ -z "$found" ] || "$@" $delete $found >/dev/null && return
	done
}

# stop_api DIRECTORY: kill the server that serve_api.sh started, if it is still running.
stop_api() {
	[ -s "$1/api.pid" ] || return 0
	pid=$(cat "$1/api.pid")
	# If the server has died, its id may be another's by now.
	if grep -aqsF "/${1##*/}/api" "/proc/$pid/cmdline"; then kill "$pid"; fi
	rm "$1/api.pid"
}
