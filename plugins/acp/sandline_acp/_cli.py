"""`sandline acp`."""

import asyncio
import json
import sys
import termios
from typing import Any, BinaryIO

import click
from acp import schema

from sandline.cli import OpenSandbox, env_option, plain, read_prompt, run_async, sandbox_options
from sandline.plugin import Secrets
from sandline_acp._agent import run_prompt, secrets_in
from sandline_acp._setup import McpServer, parse_servers
from sandline_acp._turn import repair_surrogates, text_of
from sandline_agent import Event, RunResult, describe


def _read_servers(context: object, parameter: object, file: BinaryIO | None) -> list[McpServer]:
    try:
        servers = json.load(file) if file else []
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"the file must hold a JSON list ({error}).") from None
    return parse_servers(servers)


@click.command(context_settings={"allow_interspersed_args": False})
@sandbox_options(required=True)
@click.option("--prompt", required=True, metavar="TEXT|-", help="With -, read it from stdin.")
@click.option("--allow", is_flag=True, help="Grant every permission that the agent asks for.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Cancel the turn after this long.")
@click.option(
    "--start-timeout", default=120.0, metavar="SECONDS", help="How long the agent has to start."
)
@click.option(
    "--max-message", default=64 << 20, metavar="BYTES", help="Limit the size of one message."
)
@click.option("--trace", type=click.Path(dir_okay=False), help="Record the run here, as JSONL.")
@click.option("--cwd", metavar="DIR", help="The session's directory in the sandbox.")
@click.option("--auth", metavar="METHOD", help="Sign in by this method of the agent's.")
@click.option(
    "--mcp-servers",
    type=click.File("rb"),
    callback=_read_servers,
    help="A file with a JSON list of MCP servers for the agent.",
)
@env_option
@click.argument("command", nargs=-1, required=True)
def acp(
    open_sandbox: OpenSandbox, prompt: str, allow: bool, command: tuple[str, ...], **settings: Any
) -> int:
    """Run one prompt on an Agent Client Protocol agent in a sandbox.

    The answer streams to stdout, and tool activity to stderr. Exits with 0 if the turn completed,
    1 if it did not, or 125 if the agent or Sandline failed.
    """
    prompt = read_prompt(prompt)
    on_terminal = sys.stdout.isatty()
    secrets = secrets_in(settings["env"], settings["mcp_servers"])
    pending_surrogate = ""

    def show_answer(update: Any) -> None:
        nonlocal pending_surrogate
        text = pending_surrogate + text_of(update)
        pending_surrogate = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        if text := repair_surrogates(text.removesuffix(pending_surrogate)):
            click.echo((plain(text) if on_terminal else text).encode(), nl=False)

    def show_activity(event: Event) -> None:
        if event.type == "step":
            event = event.model_copy(update={"step": event.step.model_copy(update={"text": ""})})
        if event.type != "start":
            click.echo("\n" * on_terminal + describe(event), err=True)

    async def main() -> RunResult:
        async with open_sandbox() as box:
            return await run_prompt(
                prompt,
                sandbox=box,
                command=command if len(command) > 1 else command[0],
                permission=allow or _PermissionPrompt(secrets),
                on_update=show_answer,
                on_event=show_activity,
                **settings,
            )

    return 0 if run_async(main()).status == "completed" else 1


class _PermissionPrompt:
    """Asks the user for permission, one request at a time. Refuses if there is no terminal."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._lock = asyncio.Lock()

    async def __call__(self, call: schema.ToolCallUpdate) -> bool:
        what = call.title or call.kind or call.tool_call_id
        if call.raw_input is not None:
            what += f" {json.dumps(call.raw_input, ensure_ascii=False)}"
        what = plain(self._secrets.redact(what)).replace("\n", "\\n")
        if sys.stderr.isatty():
            try:
                return await self._ask(what)
            except (OSError, termios.error):  # there is no controlling terminal
                pass
        click.echo(f"sandline: refused {what}; --allow would grant it", err=True)
        return False

    async def _ask(self, what: str) -> bool:
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        async with self._lock:
            with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: ASYNC230
                termios.tcflush(terminal, termios.TCIFLUSH)  # discard a "y" typed before the prompt
                click.echo(f"Allow {what}? [y/N] ", err=True, nl=False)
                loop.add_reader(terminal, typed.set)
                try:
                    await typed.wait()
                finally:
                    loop.remove_reader(terminal)
                return terminal.read(1024).strip().lower() in (b"y", b"yes")
