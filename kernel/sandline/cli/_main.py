"""The `sandline` command: finds subcommands by entry point, and turns errors into one line."""

import gc
import logging
import os
import sys
from typing import NoReturn

import click

from sandline._core import discovery
from sandline._core.errors import PluginError, SandlineError
from sandline.cli._output import plain

_OWN_FAILURE = 125
_COPYING = (" put", " get")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({entry.name for entry in discovery.installed("command")})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        command = discovery.load("command", cmd_name)
        if not isinstance(command, click.Command):
            raise PluginError(f"the command {cmd_name!r} is not a click.Command; fix its plugin")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = []
        for name in self.list_commands(ctx):
            try:
                rows.append((name, self.get_command(ctx, name).get_short_help_str(limit=68)))
            except PluginError:
                rows.append((name, "Broken; `sandline plugins` says why."))
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sandline", message="sandline %(version)s")
def sandline() -> None:
    """Exact commands and files in any sandbox."""


def main() -> NoReturn:
    gc.set_threshold(100_000)  # importing makes many objects and little garbage
    # If stdin, stdout or stderr is closed, fill its slot, or the next file opened would take it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)

    warnings = logging.StreamHandler()
    warnings.setFormatter(_OneLine())
    logging.getLogger("sandline").addHandler(warnings)
    logging.getLogger("sandline.progress").setLevel(logging.INFO)
    try:
        sys.exit(sandline.main(prog_name="sandline", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_OWN_FAILURE)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "sandline"
        message = error.format_message()
        if message.startswith("Got unexpected extra argument"):
            message += "; put an argument of several words in quotes"
            message += ", and copy one source at a time." if command.endswith(_COPYING) else "."
        _fail(f"{message} See `{command} --help`.", _OWN_FAILURE)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}", _OWN_FAILURE)
    except SandlineError as error:
        _fail(str(error), _OWN_FAILURE)
    finally:
        gc.freeze()  # or Python spends a tenth of a short command's time on collecting at exit


def _one_line(message: str) -> str:
    return "sandline: " + plain(message).replace("\n", "\\n")


def _fail(message: str, status: int) -> NoReturn:
    click.echo(_one_line(message), err=True)
    sys.exit(status)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _one_line(record.getMessage())
