# shellcheck shell=sh
# restore.sh DIRECTORY [STAGED PATH]...: move each STAGED file to its PATH inside DIRECTORY.
# The agent may have removed or replaced a directory, or taken away its permissions, which would
# stop the check from running. So each directory is repaired first. Symlinks are never followed.
set -e
unset CDPATH

enter() {
	if [ -L "./$1" ] || [ ! -d "./$1" ]; then
		rm -f "./$1"
		mkdir "./$1"
	fi
	chmod u+rwx "./$1" 2>/dev/null || true
	cd "./$1"
}

enter "$1"
shift
top=$PWD
while [ $# -gt 0 ]; do
	cd "$top"
	rest=$2
	while [ "$rest" != "${rest#*/}" ]; do
		enter "${rest%%/*}"
		rest=${rest#*/}
	done
	[ -L "./$rest" ] || [ ! -d "./$rest" ] || chmod -R u+rwx "./$rest" 2>/dev/null || true
	rm -rf "./$rest"
	mv "$top/$1" "./$rest"
	shift 2
done
