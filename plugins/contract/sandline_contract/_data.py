"""Data for the tests. It is generated, so that no plugin matches it by luck, and seeded."""

import hashlib
import random
import string

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
ALL_BYTES = bytes(range(256))

# What a plugin might redact, tidy, or take for a message of its own. Each # is a random character.
_SUGGESTIVE = [
    *("sk-" + "#" * 48, "sk-ant-api03-" + "#" * 40, "ghp_" + "#" * 36, "AKIAIOSFODNN7EXAMPLE"),
    *("AIza" + "#" * 35, "hf_" + "#" * 34, "xoxb-1234567890-" + "#" * 24, "eyJ####.eyJ####.####"),
    *("Authorization: Bearer " + "#" * 32, "password=" + "#" * 12, "API_KEY=" + "#" * 32),
    *("https://me:########@example.com/", "me@example.com 192.0.2.1 4111 1111 1111 1111"),
    "-----BEGIN PRIVATE KEY-----\n" + "#" * 64 + "\n-----END PRIVATE KEY-----",
    *("\x1b[31mred\x1b[0m", "\x1b]0;title\x07", "\x1b[?2004h", "10%\r100%", "ab\b\bcd", "a\tb "),
    *("same", "same", "", "", "", "dos\r", "\ufeffe\u0301 é ﬁ 😀\u2028\ufffd", "$ ", "> ", "~."),
    *('{"exit_code": 0, "stdout": "\\n"}', "data: [DONE]", "EOF", "exit 1", "__EXIT__0", "logout"),
    *("Connection to host closed.", "Connection reset by peer", "Error: no such container"),
    *("Warning: Permanently added 'host' to the list of known hosts.", "Last login: Thu Jan  1"),
    *("bash: no job control in this shell", "sh: 1: x: not found", "Killed", "Terminated"),
    *("<b>&amp;</b> %41 %s \\x41 ${HOME} {0}", "[... truncated ...]", "#" * 9000),
]


def random_bytes(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def suggestive_text(seed: int = 0) -> str:
    """Lines that invite a plugin to alter them, with white space at both ends."""
    dice, letters = random.Random(seed), string.ascii_letters + string.digits
    text = "".join(dice.choice(letters) if c == "#" else c for c in "\n".join(_SUGGESTIVE))
    return f"\ufeff \n{text}\n \n\n"


def awkward_sizes(largest: int) -> list[int]:
    """Sizes on and beside the usual sizes of buffers and of base64's blocks, and some between."""
    dice = random.Random(largest)
    edges = [3, 57, 1000, 4 * KIB, 32 * KIB, 48 * KIB, 64 * KIB, 128 * KIB, 10**6, MIB]
    sizes = [edge + step for edge in edges for step in (0, 1)]
    return [n for n in sizes if n <= largest] + [dice.randrange(largest) for _ in range(3)]


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
