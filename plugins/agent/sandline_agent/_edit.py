"""Replaces text in a file's bytes, preserving the file's encoding and line endings."""

import json
import re

_NEWLINE = re.compile(rb"\r?\n")
_ISO_2022_SHIFT = re.compile(rb"\x1b\$[@AB()]")
_BY_SHELL = "or edit it by shell, with a tool that is told the encoding"


def replace(content: bytes, old: bytes, new: bytes, everywhere: bool) -> tuple[bytes, int]:
    """The edited content and the count of replacements. LF and CRLF match each other."""
    if not old:
        raise ValueError("`old` is empty; to make a new file, use write_file")
    is_utf8 = _check_encoding(content, new)
    old_lines, new_lines = _NEWLINE.split(old), _NEWLINE.split(new)
    pattern = re.compile(_NEWLINE.pattern.join(map(re.escape, old_lines)))
    if not (first := pattern.search(content)):
        raise ValueError("`old` is not in the file; read the file and copy the text exactly")
    following = first.start() + (2 if first[0].startswith(b"\r\n") else 1)
    if not everywhere and pattern.search(content, following):
        raise ValueError(
            "`old` is in the file more than once; include more of its surroundings, "
            "or set replace_all"
        )
    last_newline = content.rfind(b"\n")

    def substitute(match: re.Match[bytes]) -> bytes:
        # In Shift-JIS, GBK and Big5, a character's second byte can look like ASCII.
        at = match.start()
        if not is_utf8 and at and content[at - 1] > 0x80 and content[at] >= ord("0"):
            raise ValueError(
                "the file is not UTF-8, and `old` may match the second half of a character; "
                f"start `old` elsewhere, {_BY_SHELL}"
            )
        if len(new_lines) == 1:
            return new
        endings: list[bytes] = _NEWLINE.findall(match[0])
        if not endings:
            at = content.find(b"\n", min(match.end(), last_newline))
            endings = [b"\r\n" if at > 0 and content[at - 1 : at] == b"\r" else b"\n"]
        return _join(old_lines, new_lines, endings)

    return pattern.subn(substitute, content)


def _check_encoding(content: bytes, new: bytes) -> bool:
    """Raise if `new` is in another encoding than the file. Return whether the file is UTF-8."""
    is_wide = not json.detect_encoding(content).startswith("utf-8")
    if is_wide or content.count(0) > len(content) / 4 or _ISO_2022_SHIFT.search(content):
        raise ValueError(f"the file is not UTF-8, nor based on ASCII; convert it, {_BY_SHELL}")
    # No multi-byte encoding has the byte FF, so among UTF-8 characters it is only damage.
    rest = content.replace(b"\xff", b"")
    try:
        is_utf8 = not rest.decode().isascii() or rest == content
    except UnicodeDecodeError:
        is_utf8 = False
    if not is_utf8 and not new.isascii():
        raise ValueError(f"the file is not UTF-8, so `new` must be ASCII; convert it, {_BY_SHELL}")
    return is_utf8


def _join(old_lines: list[bytes], new_lines: list[bytes], endings: list[bytes]) -> bytes:
    """Join `new_lines` with the line endings of the text that they replace.

    Trailing lines that both texts share keep their endings. The other lines take the old endings
    in order, and reuse the last one if there are too few.
    """
    chosen = [endings[min(index, len(endings) - 1)] for index in range(len(new_lines) - 1)]
    for back in range(1, min(len(old_lines), len(new_lines))):
        if old_lines[-back - 1] != new_lines[-back - 1]:
            break
        chosen[-back] = endings[-back]
    return b"".join(line + end for line, end in zip(new_lines, [*chosen, b""], strict=True))
