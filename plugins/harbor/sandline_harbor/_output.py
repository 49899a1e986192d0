"""Collects a command's output into the result that Harbor expects."""

import asyncio
import codecs

from harbor.environments.base import ExecResult, OutputCallback, OutputStream

from sandline import Process, Reader
from sandline.plugin import together

KEPT = 64 << 20


class ExecTimeoutError(RuntimeError):
    """A command timed out. Harbor's own environments also raise a `RuntimeError` for that."""


async def collect(
    process: Process, timeout_sec: int | None, callback: OutputCallback | None, *, merged: bool
) -> ExecResult:
    """Wait for a command. `merged` puts all its output in stdout, as Harbor does on Docker."""
    texts: dict[OutputStream, str] = {}

    async def read(name: OutputStream) -> None:
        texts[name] = await read_text(
            getattr(process, name), "stdout" if merged else name, callback
        )

    try:
        async with asyncio.timeout(timeout_sec or None) as deadline:
            await together(process.stdin.close(), read("stdout"), read("stderr"))
            status = await process.wait_status()
    except TimeoutError:
        if not deadline.expired():
            raise
        raise ExecTimeoutError(f"Command timed out after {timeout_sec} seconds") from None
    if merged:
        return ExecResult(stdout=texts["stderr"] + texts["stdout"] or None, return_code=status)
    return ExecResult(stdout=texts["stdout"], stderr=texts["stderr"], return_code=status)


def merging(command: str) -> str:
    """Redirect a command's stderr to its stdout, so that the output stays in order.

    A syntax error in the first line still goes to stderr, because the redirection has not run yet.
    """
    return f"exec 2>&1; {command}"


async def read_text(stream: Reader, name: OutputStream, callback: OutputCallback | None) -> str:
    """Read a stream to its end, and pass all of its text to `callback`.

    Return the first `KEPT` bytes as text, followed by a note if more bytes were dropped.
    """
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    kept = bytearray()

    async def emit(chunk: bytes) -> None:
        if callback and (text := decoder.decode(chunk, final=not chunk)):
            await callback(text, name)

    async def take(chunk: bytes) -> None:
        kept.extend(chunk[: KEPT - len(kept)])
        await emit(chunk)

    dropped = await stream.forward(take) - len(kept)
    await emit(b"")
    note = f"\n[{dropped:,} more bytes of {name} were dropped]\n" if dropped else ""
    return kept.decode(errors="replace") + note
