"""A command's output as the text that Harbor expects."""

import codecs

from harbor.environments.base import OutputCallback, OutputStream

from sandline import Reader

KEPT = 64 << 20


async def read_text(stream: Reader, name: OutputStream, callback: OutputCallback | None) -> str:
    """The callback gets all of it. The result says how much it leaves out."""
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
