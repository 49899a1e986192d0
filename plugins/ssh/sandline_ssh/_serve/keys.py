"""The server's own key, and the keys that may log in."""

import codecs
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import asyncssh

from sandline import InvalidRequest

StrPath = str | os.PathLike[str]

_FILE_LIMIT = 1 << 20
_KEY_TYPE = re.compile(r"(ssh|ecdsa|sk)-\S+")
_OPTIONS = {
    "restrict": {"terminal": False, "forwarding": False},
    "no-pty": {"terminal": False},
    "pty": {"terminal": True},
    "no-port-forwarding": {"forwarding": False},
    "port-forwarding": {"forwarding": True},
}
_ALWAYS_ENFORCED = ("no-agent-forwarding", "no-user-rc", "no-x11-forwarding")


@dataclass(frozen=True)
class Grant:
    """What one key may do."""

    terminal: bool = True
    forwarding: bool = True


def read_authorized_keys(path: StrPath) -> dict[bytes, Grant]:
    """Map each listed key's public data to its grant. One invalid line fails the whole file."""
    name = os.fspath(path)
    data = _read(path, "the authorized keys", "name a file of public keys, such as id_ed25519.pub")
    # Windows PowerShell's `>` writes UTF-16.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8", errors="replace")
    grants: dict[bytes, Grant] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        words = line.removeprefix("\ufeff").split()
        if words and not words[0].startswith("#"):
            try:
                grants.setdefault(*_entry(words))  # the first line wins, as in sshd
            except InvalidRequest as error:
                raise InvalidRequest(f"line {number} of {name!r} {error}") from None
    if not grants:
        raise InvalidRequest(f"{name!r} lists no key; add a public key, such as id_ed25519.pub")
    return grants


def _entry(words: list[str]) -> tuple[bytes, Grant]:
    if "PRIVATE" in words and words[0] == "-----BEGIN":
        raise InvalidRequest("starts a private key; list the public one, from its .pub file")
    if words[:2] == ["----", "BEGIN"]:
        raise InvalidRequest("starts a key in RFC 4716 form; convert it with `ssh-keygen -i`")
    options = [] if _KEY_TYPE.fullmatch(words[0]) else words.pop(0).lower().split(",")
    allowed: dict[str, bool] = {}
    has_key = any(_KEY_TYPE.fullmatch(word) for word in words)
    for option in options if has_key else ():
        if option in _OPTIONS:
            allowed |= _OPTIONS[option]
        elif option not in _ALWAYS_ENFORCED:
            raise InvalidRequest(
                f"has the option {option.partition('=')[0][:40]!r}, which this server would not "
                "enforce; remove the option or the line"
            )
    try:
        key = asyncssh.import_public_key(" ".join(words[:2]).encode())
    except ValueError:
        raise InvalidRequest(
            "is not a public key; write each on one line, as in `ssh-ed25519 AAAA... comment`"
        ) from None
    if any(_KEY_TYPE.search(a) and b.startswith("AAAA") for a, b in pairwise(words[1:])):
        raise InvalidRequest("holds two keys; put each on a line of its own")
    return key.public_data, Grant(**allowed)


def load_host_key(path: StrPath | None) -> asyncssh.SSHKey:
    """Read the key at `path`, creating it if it is missing. With no path, generate a key."""
    if path is None:
        return _new_key()
    name, file = os.fspath(path), Path(path).expanduser()
    if not os.path.lexists(file):
        try:
            _create(file)
        except OSError as error:
            raise InvalidRequest(
                f"cannot create the host key {name!r} ({error.strerror}); choose another path"
            ) from None
    fix = "name a private key with no passphrase, or a new file"
    try:
        key = asyncssh.import_private_key(_read(path, "the host key", fix))
    except ValueError as error:
        raise InvalidRequest(f"cannot use the host key {name!r} ({error}); {fix}") from None
    if os.name == "posix" and file.stat().st_mode & 0o077:
        raise InvalidRequest(f"the host key {name!r} is open to other users; run `chmod 600` on it")
    return key


def _new_key() -> asyncssh.SSHKey:
    return asyncssh.generate_private_key("ssh-ed25519")


def _create(file: Path) -> None:
    """Create the key file atomically, with mode 0600. If two servers race, both use one key."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent) as draft, suppress(FileExistsError):
        draft.write(_new_key().export_private_key())
        draft.flush()
        os.link(draft.name, file)


def _read(path: StrPath, what: str, fix: str) -> bytes:
    name = os.fspath(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_FILE_LIMIT + 1)
    except OSError as error:
        raise InvalidRequest(f"cannot read {what} {name!r} ({error.strerror}); {fix}") from None
    if len(data) > _FILE_LIMIT:
        raise InvalidRequest(f"{name!r} is over 1 MiB, too large for {what}; check the name")
    return data
