"""Helpful errors for calls that are written as if for another library.

The methods that raise them are hidden from type checkers, so those still flag the mistake.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., object])

_INSTEAD = {
    "CommandResult.exit_code": "returncode",
    "Process.communicate": "box.run(command, input=...), which returns the output",
    "Process.kill": "terminate(), which kills the process tree, or send_signal('KILL')",
    "Process.poll": "returncode, which is None until the status is known",
    "Sandbox.close": "its `async with` block, whose end closes it",
    "Sandbox.exec": "run(command), or spawn(command) to stream",
    "Writer.drain": "write() alone, which already waits for the command to read",
}


class SuggestsAlternatives:
    """On a missing attribute that another library has, names Sandline's equivalent."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            kind = type(self).__name__
            fix = _INSTEAD.get(f"{kind}.{name}")
            raise AttributeError(f"a {kind} has no {name!r}" + (f"; use {fix}" if fix else ""))


def explains_misuse(usage: str) -> Callable[[_Function], _Function]:
    """Decorate a function that returns a context manager, so that misusing it suggests `usage`."""
    kind = _AsyncBlock if usage.startswith("async ") else _Block

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*args: object, **more: object) -> object:
            return kind(function(*args, **more), usage)

        return cast(_Function, call)

    return decorate


class _Unentered:
    def __init__(self, manager: Any, usage: str) -> None:
        self._manager = manager
        self._fix = f"write `{usage}`"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            fix = vars(self).get("_fix")
            raise AttributeError(f"this has no {name!r} until it is entered; {fix}")

        def __await__(self):
            raise TypeError(f"this call is not awaited; {self._fix}")


class _Block(_Unentered):
    def __enter__(self) -> Any:
        return self._manager.__enter__()

    def __exit__(self, *error: object) -> Any:
        return self._manager.__exit__(*error)


class _AsyncBlock(_Unentered):
    def __aenter__(self) -> Any:
        return self._manager.__aenter__()

    def __aexit__(self, *error: object) -> Any:
        return self._manager.__aexit__(*error)

    def __enter__(self, *error: object) -> NoReturn:
        raise TypeError(f"a plain `with` cannot enter this; {self._fix}")

    __exit__ = __enter__


def suggest(name: str, known: list[str]) -> str:
    """Return a suggestion to append to an error message about a mistyped `name`."""
    import difflib

    if close := difflib.get_close_matches(name, known, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(known)}" if known else "; there are none"
