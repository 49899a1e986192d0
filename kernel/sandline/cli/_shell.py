"""`sandline shell`."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from sandline._core.tasks import cancel
from sandline._sandbox.process import Process
from sandline.cli._command_argument import TakesCommand
from sandline.cli._options import OpenSandbox, cwd_option, env_option, sandbox_options, user_option
from sandline.cli._ports import port_options
from sandline.cli._runner import run_async
from sandline.cli._stdio import attach

_USERS_SHELL = 'exec "$(command -v "${SHELL:-bash}" || command -v bash || echo sh)" -i'


@click.command(cls=TakesCommand)
@sandbox_options()
@port_options
@env_option
@cwd_option
@user_option
@click.argument("command", nargs=-1)
def shell(
    open_sandbox: OpenSandbox,
    env: dict[str, str],
    cwd: str | None,
    user: str | None,
    command: str | tuple[str, ...],
) -> int:
    """Open an interactive shell, or COMMAND, on a terminal."""
    if not os.isatty(0):
        raise click.UsageError("shell needs a terminal on stdin; for pipes, use `sandline run`.")
    words = command or _USERS_SHELL
    if "TERM" in os.environ:
        env.setdefault("TERM", os.environ["TERM"])

    async def main() -> int:
        async with (
            open_sandbox() as box,
            box.spawn(words, env=env, cwd=cwd, user=user, terminal=_size()) as process,
        ):
            resizing = asyncio.create_task(_follow_size(process))
            try:
                with _raw_terminal():
                    return await attach(process)
            finally:
                await cancel(resizing)

    return run_async(main())


def _size() -> tuple[int, int]:
    columns, rows = os.get_terminal_size(0)
    return columns or 80, rows or 24


async def _follow_size(process: Process) -> None:
    changed = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, changed.set)
    while True:
        changed.clear()
        await process.resize(*_size())
        await changed.wait()


@contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios  # absent on Windows, where `sandline --help` must still load this module
    import tty

    modes = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)  # which keeps what was typed ahead
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(0, termios.TCSADRAIN, modes)
