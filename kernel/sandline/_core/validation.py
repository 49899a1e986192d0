"""Rejecting arguments that could not reach a sandbox unchanged, before anything runs.

Messages give an argument's position or a variable's name, never a value, which may be secret.
"""

import inspect
import os
import re
from collections.abc import Mapping, Sequence

from sandline._core.errors import InvalidRequest

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]

WORD_LIMIT = 128 * 1024 - 1
"""Linux's limit for one argument or one NAME=value."""

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHELL_OWNED = re.compile(
    r"_|IFS|OPTIND|PPID|LINENO|SHLVL|E?UID|GROUPS|S?RANDOM|SECONDS|EPOCH(SECONDS|REALTIME)"
    r"|FUNCNAME|HISTCMD|DIRSTACK|PIPESTATUS|SHELLOPTS|BASHOPTS|BASHPID"
    r"|BASH_(ALIASES|ARG[CV]|ARGV0|CMDS|COMMAND|LINENO|SOURCE|SUBSHELL|VERSINFO)"
)
_SIGNALS = (
    *("HUP", "INT", "QUIT", "ILL", "ABRT", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM"),
    *("TERM", "CONT", "STOP", "TSTP", "WINCH"),
)


def encode(text: str) -> bytes:
    """Encode as UTF-8, restoring the original bytes of a file name that was not UTF-8."""
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def check_word(value: object, what: str, limit: int = WORD_LIMIT) -> str:
    word = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(word, str):
        raise InvalidRequest(f"{what} must be a str, not {type(word).__name__}")
    if "\0" in word:
        raise InvalidRequest(f"{what} holds a NUL, which the OS cannot pass; use stdin or a file")
    try:
        size = len(encode(word))
    except UnicodeEncodeError:
        raise InvalidRequest(f"{what} holds a lone surrogate, which UTF-8 cannot carry") from None
    if size > limit:
        raise InvalidRequest(
            f"{what} is {size:,} bytes and the OS allows {limit:,}; use stdin or a file"
            if limit == WORD_LIMIT
            else f"{what} is {size:,} bytes and the limit is {limit:,}; put its data in a file"
        )
    return word


def check_path(path: StrPath, what: str = "the path") -> str:
    if not (checked := check_word(path, what)):
        raise InvalidRequest(f"{what} is empty; write '.' for the current directory")
    if checked.startswith("~/"):
        raise InvalidRequest(
            f"{what} starts with ~/, which only a shell expands; write it in full, or as ./~/ for "
            "a directory that is really named ~"
        )
    return checked


def check_command(command: Command) -> tuple[str, ...]:
    if isinstance(command, str):
        script = check_word(command, "the command")
        # sh would take a leading - or + for an option of its own.
        return ("/bin/sh", "-c", f" {script}" if script.startswith(("-", "+")) else script)
    if isinstance(command, bytes) or not isinstance(command, Sequence):
        raise InvalidRequest(f"a command is a str or a list of str, not {type(command).__name__}")
    argv = tuple(check_word(word, f"argument {index}") for index, word in enumerate(command))
    if not argv or not argv[0]:
        raise InvalidRequest("the command names no program; pass a list such as ['ls', '-l']")
    return argv


def check_env(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise InvalidRequest(f"env is a mapping of names to values, not {type(env).__name__}")
    checked = {}
    for name, value in env.items():
        if not isinstance(name, str) or not _VARIABLE_NAME.fullmatch(name):
            shown = str(name).partition("=")[0]
            raise InvalidRequest(
                f"{shown!r} is not a valid variable name; use letters, digits and underscores, "
                "and do not start with a digit"
            )
        if _SHELL_OWNED.fullmatch(name):
            raise InvalidRequest(
                f"the shell reserves the variable {name}; leave it out, since env is added to the "
                "sandbox's own environment, or use another name"
            )
        checked[name] = check_word(value, f"the variable {name}")
        check_word(f"{name}={checked[name]}", f"the variable {name}")
    return checked


def check_user(user: str | int) -> str:
    name = check_word(str(user), "the user")
    if not name or name.startswith("-"):
        raise InvalidRequest(f"{name!r} is not a user; pass a name or a numeric id")
    return name


def check_timeout(seconds: object) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise InvalidRequest(f"timeout is a positive number of seconds or None: {seconds!r}")


def check_expiry(seconds: object) -> None:
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise InvalidRequest(f"expiry is a positive number of seconds, not {seconds!r}")


def check_job_id(id: object) -> None:
    if not isinstance(id, str):
        raise InvalidRequest(f"a job's id is a str, as in job.id, not {type(id).__name__}")


def check_port(port: object, lowest: int = 1) -> None:
    if type(port) is not int or not lowest <= port <= 65535:
        raise InvalidRequest(f"a port is a number from 1 to 65535, not {port!r}")


def check_offset(offset: object) -> None:
    if not isinstance(offset, int) or abs(offset) >= 1 << 62:
        raise InvalidRequest(f"offset is a number of bytes, not {offset!r}")


def check_size(size: object, what: str) -> None:
    if not isinstance(size, int) or size < 0:
        raise InvalidRequest(f"{what} is a number of bytes, not {size!r}")


def check_progress(progress: object) -> None:
    if progress is not None and (not callable(progress) or inspect.iscoroutinefunction(progress)):
        raise InvalidRequest("progress is a plain function of the bytes so far, and is not awaited")


def check_terminal(size: tuple[int, int]) -> tuple[int, int]:
    match size:
        case (int(columns), int(rows)) if 0 < columns < 65536 and 0 < rows < 65536:
            return columns, rows
    raise InvalidRequest(f"a terminal's size is (columns, rows), each 1 to 65535, not {size!r}")


def check_signal(name: str) -> str:
    """Accept only names, because signal numbers differ between machines."""
    short = name.removeprefix("SIG") if isinstance(name, str) else name
    if short not in _SIGNALS:
        raise InvalidRequest(f"{name!r} is not a signal's name; choose from {' '.join(_SIGNALS)}")
    return short


def too_many_arguments() -> InvalidRequest:
    return InvalidRequest(
        "the arguments and environment together exceed the OS limit (a quarter of `ulimit -s`, "
        "usually 2 MiB); use stdin or a file"
    )
