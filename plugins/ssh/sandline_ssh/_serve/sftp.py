"""Running asyncssh's SFTP protocol over a `Channel`."""

import asyncio
from typing import Any, cast

from asyncssh.constants import FXP_CLOSE
from asyncssh.packet import SSHPacket
from asyncssh.sftp import SFTPServerHandler

from sandline import Sandbox
from sandline_ssh._serve.channel import Channel
from sandline_ssh._serve.files import Files
from sandline_ssh._serve.spool import Spool

_VERSION = 3
_TYPE_AND_ID = 5


async def answer_sftp(box: Sandbox, spool: Spool, channel: Channel) -> int:
    """Answer SFTP requests until the input ends, and return an exit status.

    The status is 1 if the input ended in the middle of a request or an upload, and otherwise 0.
    """
    files, stream = Files(channel.raw, box, spool), _Stream(channel)
    protocol = _Protocol(files, stream)
    try:
        await protocol.run()
    except asyncio.IncompleteReadError:  # before the first packet
        pass
    finally:
        files.exit()
    return 0 if protocol.ended_cleanly and not files.dropped_an_upload else 1


class _Stream:
    """The parts of `SSHReader` and `SSHWriter` that asyncssh's SFTP handler uses."""

    def __init__(self, session: Channel) -> None:
        self.session = session
        self.channel = session.raw
        self.logger = session.raw.logger
        self.get_extra_info = session.raw.get_extra_info
        self.write = session.send
        self.received = 0

    async def readexactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (chunk := await self.session.read(size - len(data))):
                raise asyncio.IncompleteReadError(bytes(data), size)
            data += chunk
            self.received += len(chunk)
        return bytes(data)

    def close(self) -> None:
        """Do nothing. The session closes the channel after it has sent the exit status."""


class _Protocol(SFTPServerHandler):
    """asyncssh's SFTP handler, with flow control and a record of why each file is closed.

    asyncssh has no public way to add these or to choose the extensions, so pyproject.toml caps its
    version.
    """

    # fsync is left out because nothing reaches the sandbox until the file is closed. ranges is left
    # out because asyncssh answers it without going through `SFTPServer`.
    _extensions = [  # noqa: RUF012
        (b"posix-rename@openssh.com", b"1"),
        (b"hardlink@openssh.com", b"1"),
        (b"lsetstat@openssh.com", b"1"),
        (b"limits@openssh.com", b"1"),
        (b"statvfs@openssh.com", b"2"),
        (b"fstatvfs@openssh.com", b"2"),
        (b"copy-data", b"1"),
    ]

    def __init__(self, files: Files, stream: _Stream) -> None:
        super().__init__(files, cast(Any, stream), cast(Any, stream), _VERSION)
        self.ended_cleanly = False
        self._files = files
        self._stream = stream

    async def recv_packet(self) -> SSHPacket:
        self._files.client_is_closing = False
        await self._stream.session.wait_writable()  # asyncssh would queue replies without limit
        self._stream.received = 0
        try:
            packet = await super().recv_packet()
        except asyncio.IncompleteReadError:
            self.ended_cleanly = not self._stream.received
            raise
        payload = packet.get_remaining_payload()
        self._files.client_is_closing = len(payload) > _TYPE_AND_ID and payload[0] == FXP_CLOSE
        return packet
