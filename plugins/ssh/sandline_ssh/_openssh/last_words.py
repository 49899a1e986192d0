"""Keeps what ssh says about a lost connection from passing for a command's output."""

import re

from sandline.plugin import Shell, Source

_LAST_WORDS = re.compile(
    rb"(?:(?:Connection to \S+ closed|Read from remote host |client_loop: |Timeout, server "
    rb"|Received disconnect from |Disconnected from )[^\n]*\r+\n)+\Z"
)


class WithoutLastWords:
    def __init__(self, ssh: Shell) -> None:
        self.stdin, self._ssh = ssh.stdin, ssh
        self.stdout, self.stderr = _Filter(ssh.stdout), _Filter(ssh.stderr)

    async def resize(self, columns: int, rows: int, /) -> None:
        await self._ssh.resize(columns, rows)


class _Filter:
    """Holds such words back. If more follows, as the launcher's end mark does, they were output."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._ready = self._held = b""

    async def read(self, size: int, /) -> bytes:
        while not self._ready:
            if not (chunk := await self._source.read(size)):
                return b""
            data = self._held + chunk
            found = _LAST_WORDS.search(data, max(len(data) - 1000, 0))
            end = found.start() if found else len(data)
            self._ready, self._held = data[:end], data[end:]
        data, self._ready = self._ready[:size], self._ready[size:]
        return data
