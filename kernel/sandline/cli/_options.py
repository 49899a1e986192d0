"""Options that several commands share."""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from sandline._core.errors import InvalidRequest

if TYPE_CHECKING:
    from sandline._sandbox.sandbox import Sandbox

OpenSandbox = Callable[[], AbstractAsyncContextManager["Sandbox"]]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PROMPT_MIB = 256


def sandbox_options(
    *, required: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add `--on`, `--via` and `--keep-background`, passed to the command as `open_sandbox`."""
    default: dict[str, Any] = {} if required else {"default": "local", "show_default": True}

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "--on",
            metavar="TARGET",
            required=required,
            help="The sandbox, such as local:/dir or ssh://user@host/dir.",
            **default,
        )
        @click.option("--via", metavar="TARGET", help="Reach the sandbox through this one.")
        @click.option("--keep-background", is_flag=True, help="Leave background processes alive.")
        @functools.wraps(command)
        def with_sandbox(on: str, via: str | None, keep_background: bool, **rest: Any) -> Any:
            from sandline._connect import connect  # which `sandline --version` does not need

            opener = functools.partial(connect, on, via=via, keep_background=keep_background)
            return command(open_sandbox=opener, **rest)

        return with_sandbox

    return decorate


def env_option(command: _Function) -> _Function:
    """Add `-e NAME[=VALUE]`, passed to the command as the dict `env`."""
    return click.option(
        "-e",
        "--env",
        metavar="NAME[=VALUE]",
        multiple=True,
        callback=_parse_env,
        help="Set a variable. With no value, pass your own, which keeps it off command lines.",
    )(command)


def _parse_env(context: object, parameter: object, settings: tuple[str, ...]) -> dict[str, str]:
    env = {}
    for setting in settings:
        name, has_value, value = setting.partition("=")
        if not has_value and name not in os.environ:
            raise click.BadParameter(f"{name} is not set here; export it, or write {name}=VALUE")
        env[name] = value if has_value else os.environ[name]
    return env


def read_prompt(argument: str) -> str:
    """Return `argument` as the prompt, or all of stdin if it is `-`."""
    if argument != "-":
        return argument
    if len(prompt := sys.stdin.buffer.read((_PROMPT_MIB << 20) + 1)) > _PROMPT_MIB << 20:
        raise InvalidRequest(f"the prompt on stdin is over {_PROMPT_MIB} MiB; check its source")
    try:
        return prompt.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest("the prompt on stdin is not UTF-8; save it as UTF-8") from None


user_option = click.option("--user", metavar="USER", help="Act as this user of the sandbox.")
cwd_option = click.option("--cwd", metavar="DIR", help="Start in this directory of the sandbox.")
