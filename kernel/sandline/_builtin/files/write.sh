# shellcheck shell=sh disable=SC2154
# PATH SIZE MODE MAY_COPY NAME: write a file through a temporary file called NAME.
# Stdin holds SIZE bytes, then their SHA-256 on a line. MODE, if given, is for a new file.

path=$1 size=$2 mode=$3 may_copy=$4 name=$5

links=0
while [ -L "$path" ]; do
	[ $((links += 1)) -le 40 ] || fail ELOOP
	link=$(readlink -- "$path" && echo .) || exit
	link=${link%??}
	case $link in
	/*) path=$link ;;
	*) path=${path%/*}/$link ;;
	esac
done
case $path in */ | */. | */..) fail EISDIR ;; esac
[ -d "$path" ] && fail EISDIR
parent=${path%/*}/

owner=
if [ -e "$path" ]; then
	[ -f "$path" ] || fail special
	old=$(stat -c '%a %u:%g' -- "$path") || exit
	mode=${old% *} owner=${old#* }
	# Root may write anything, but a file with no write bit was meant to stay as it is.
	[ $((0$mode & 0222)) != 0 ] || fail EACCES
	[ -w "$path" ] || dd count=0 conv=notrunc of="$path" || exit
elif [ ! -d "$parent" ]; then
	mkdir -p -- "$parent" || exit
fi
# Keep the temporary file private until it gets its final mode.
[ "$mode" ] && umask 077

# Called when the file cannot be renamed into place. $1 is the errno that says why.
must_copy() {
	[ "$may_copy" ] || fail "$1 not-atomic"
	atomic=0
}

atomic=1 temporary=$parent$name
set -C
# Try it rather than test -w, which in BusyBox is true for root even without capabilities.
if ! { true >"$temporary"; } 2>/dev/null; then
	message=$(dd count=0 of="$temporary" 2>&1)
	case $owner:$message in
	?*:*denied | ?*:*permitted | ?*:*"Read-only file system") must_copy EACCES ;;
	*) printf '%s\n' "$message" >&2 && exit 1 ;;
	esac
	temporary=${TMPDIR:-/tmp}/$name
	{ true >"$temporary"; } 2>/dev/null || dd count=0 of="$temporary" || exit
fi
set +C

# Exactly SIZE bytes, since the digest follows them.
receive() {
	if [ "$size" -ge 1048576 ]; then
		dd bs=1048576 count=$((size / 1048576)) iflag=fullblock status=none || return
	fi
	[ $((size % 1048576)) = 0 ] || dd bs=$((size % 1048576)) count=1 iflag=fullblock status=none
}

# verify FILE: set $measured to its SHA-256, and exit if that is not the expected one.
verify() {
	measured=$(sha256 "$size" <"$1") && measured=${measured%% *} || exit
	[ "$measured" = "$expected" ] || corrupt "its SHA-256 differs"
}

# Open the file here. If the child did, a slow one could recreate it after clean_up.
{ receive <&3 & } 3<&0 >>"$temporary"
finish_job || exit
read -r expected || corrupt "it was cut short"
verify "$temporary"
new=$(stat -c '%s %u:%g' -- "$temporary") || exit
[ "${new% *}" = "$size" ] || corrupt "its size differs"

if [ "$atomic" = 1 ] && [ "$owner" ] && [ "$owner" != "${new#* }" ]; then
	chown -- "$owner" "$temporary" 2>/dev/null || must_copy EPERM
fi
if [ "$atomic" = 1 ]; then
	[ -z "$mode" ] || chmod -- "$mode" "$temporary" || exit
	if ! message=$(mv -f -- "$temporary" "$path" 2>&1); then
		case $owner:$message in
		?*:*[Bb]usy) must_copy EBUSY ;;
		?*:*permitted) must_copy EPERM ;;
		*) printf '%s\n' "$message" >&2 && exit 1 ;;
		esac
	fi
fi
if [ "$atomic" = 0 ]; then
	dd if="$temporary" of="$path" bs=1048576 status=none || exit
	verify "$path"
fi
echo "ok ${new% *} $measured $atomic" >&2
