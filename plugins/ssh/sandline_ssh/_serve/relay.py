"""Running a session's command in the sandbox."""

import asyncio
import logging
import re
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from sandline import InvalidRequest, Process, Sandbox, SandlineError, StdinClosed, Unsupported
from sandline.plugin import cancel, together, uninterrupted
from sandline_ssh._serve.channel import Channel

logger = logging.getLogger("sandline.ssh")

_INTERACTIVE_SHELL = 'exec "$(command -v "${SHELL:-bash}" || command -v bash || echo sh)"'
_LAUNCHER = re.compile(r"exec env 'SANDLINE_[0-9a-f]{16}=launcher=")
_LAUNCHER_EXIT_SECONDS = 15


async def relay(box: Sandbox, channel: Channel) -> int:
    """Run the session's command, and return its exit status once all its output is sent.

    Cancelling terminates the command's process tree.
    """
    command = channel.raw.get_command()
    env = {
        name.decode(errors="replace"): value.decode(errors="surrogateescape")
        for name, value in channel.raw.get_environment_bytes().items()
    }
    if terminal_type := channel.raw.get_terminal_type():
        env["TERM"] = terminal_type
    script = _INTERACTIVE_SHELL if command is None else command
    async with box.spawn(script, env=env, terminal=channel.terminal) as process:
        try:
            await first_of(
                together(
                    process.stdout.forward(channel.write_stdout),
                    process.stderr.forward(channel.write_stderr),
                    process.wait_status(),
                ),
                together(_feed(channel, process), _control(channel, process)),
            )
        except asyncio.CancelledError:
            if _LAUNCHER.match(script):
                await uninterrupted(_hang_up(process))
            raise
        return await process.wait_status()


async def _hang_up(process: Process) -> None:
    """Let a Sandline client's launcher clean up by itself. It may have jobs, or wait to resume."""
    with suppress(SandlineError, TimeoutError):
        async with asyncio.timeout(_LAUNCHER_EXIT_SECONDS):
            await together(process.stdin.close(), process.wait())


async def first_of(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run all until one returns or raises, then cancel the rest."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        await cancel(*tasks)


async def _feed(channel: Channel, process: Process) -> None:
    while chunk := await channel.read():
        # Like sshd, drop input once the command has closed its stdin, so the client does not block.
        with suppress(StdinClosed):
            await process.stdin.write(chunk)
    # On a terminal, closing stdin would type a Ctrl-D that the client never sent.
    if not channel.terminal:
        await process.stdin.close()


async def _control(channel: Channel, process: Process) -> None:
    while True:
        request = await channel.controls.get()
        try:
            if isinstance(request, str):
                await process.send_signal(request)
            else:
                await process.resize(*request)
        except (InvalidRequest, Unsupported) as error:  # SSH has no reply for either request
            logger.warning("ignored a client's request: %s", error)
