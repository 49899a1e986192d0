"""Options and helpers shared by `sandline agent` and `sandline batch`."""

import ctypes
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from sandline.cli import env_option
from sandline.plugin import Secrets
from sandline_agent._limits import COMMAND_TIMEOUT, MAX_STEPS, MAX_TOOL_OUTPUT
from sandline_agent._prices import Prices

_POSITIVE = click.FloatRange(min=0, min_open=True)


def _parse_prices(context: object, parameter: object, text: str | None) -> Prices | None:
    if text is None:
        return None
    try:
        pairs = [pair.split("=") for pair in text.split(",")]
        return Prices.model_validate({name.strip(): rate.strip() for name, rate in pairs})
    except ValueError:
        raise click.BadParameter(
            "give prices in USD per million tokens, as in input=0.3,output=2.5,cached=0.03."
        ) from None


def _quiet(_context: click.Context, _option: click.Parameter, quiet: bool) -> bool:
    if quiet:
        logging.getLogger("sandline.progress").setLevel(logging.WARNING)
    return quiet


_RUN_OPTIONS: list[Callable[[Any], Any]] = [
    click.option("--model", required=True, metavar="PROVIDER:NAME", help="The model to ask."),
    click.option("--system", metavar="TEXT", help="The system prompt."),
    click.option(
        "--max-steps",
        type=click.IntRange(min=1),
        default=MAX_STEPS,
        help="Limit the number of model replies.",
    ),
    click.option(
        "--timeout", type=_POSITIVE, metavar="SECONDS", help="Time limit for an agent's whole run."
    ),
    click.option(
        "--max-cost", type=_POSITIVE, metavar="USD", help="Stop once a run has cost this much."
    ),
    click.option(
        "--prices",
        metavar="input=USD,output=USD",
        callback=_parse_prices,
        help="Your own prices per million tokens; also cached= and cache_write=.",
    ),
    click.option(
        "--command-timeout",
        type=_POSITIVE,
        default=COMMAND_TIMEOUT,
        metavar="SECONDS",
        help="Time limit for each command.",
    ),
    click.option(
        "--max-tool-output",
        type=click.IntRange(min=100),
        default=MAX_TOOL_OUTPUT,
        metavar="BYTES",
        help="Truncate tool results that are longer than this.",
    ),
    click.option(
        "--malformed-retries",
        type=click.IntRange(min=0),
        default=0,
        help="Retry after a malformed tool call, up to this many times in a row.",
    ),
    click.option(
        "--responder",
        metavar="PROVIDER:NAME",
        help="A model that decides whether the agent should continue when it stops.",
    ),
    click.option(
        "--session", is_flag=True, help="Keep the shell's directory and variables between commands."
    ),
    click.option(
        "--images/--no-images",
        default=True,
        help="Whether read_file shows the model images. Turn it off for a text-only model.",
    ),
    click.option("-q", "--quiet", is_flag=True, callback=_quiet, help="Show no progress."),
    env_option,
]


def run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--quiet`, and the settings of `run_agent` under their own names."""
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command


def remove_keys_from_environ(secrets: Secrets) -> None:
    """Remove API keys from the environment, so that no subprocess inherits one.

    That includes the subprocesses of a transport. Call this after the models have read their keys.
    """
    for variable in secrets.variables():
        if sys.platform == "linux":  # zero the value too, or /proc/PID/environ would still show it
            getenv = ctypes.CDLL(None).getenv
            getenv.restype = ctypes.c_void_p
            if address := getenv(os.fsencode(variable)):
                ctypes.memset(address, 0, len(ctypes.string_at(address)))
        del os.environ[variable]
