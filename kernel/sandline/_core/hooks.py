"""Registering plugins with pluggy, and calling their hooks with types."""

import inspect
from collections.abc import Callable
from typing import TypeVar, cast

import pluggy

from sandline._core import hookspecs
from sandline._core.errors import PluginError

_Request = TypeVar("_Request")
_Result = TypeVar("_Result")
_Hook = Callable[[_Request], _Result]


class Hooks:
    """A pluggy manager that holds one plugin and the built-in defaults."""

    def __init__(self, name: str, plugin: object, *, required: list[Callable[..., object]]) -> None:
        self.name = name
        self._manager = pluggy.PluginManager("sandline")
        self._manager.add_hookspecs(hookspecs)
        try:
            self._manager.register(plugin, name)
            self._manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise PluginError(f"the {name} plugin has a bad hook: {error}") from error

        implemented = set()
        for caller in self._manager.get_hookcallers(plugin) or []:
            for implementation in caller.get_hookimpls():
                self._check_signature(caller.name, implementation.function)
            implemented.add(caller.name)
        if missing := [spec.__name__ for spec in required if spec.__name__ not in implemented]:
            raise PluginError(
                f"the {name} plugin lacks {' and '.join(missing)}; "
                "each hook needs the @sandline.plugin.hookimpl decorator"
            )

    def _check_signature(self, hook: str, function: Callable[..., object]) -> None:
        # pluggy never passes these, so the call would fail later with a bare TypeError.
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty:
                raise PluginError(
                    f"the {self.name} plugin's {hook} has the keyword-only argument "
                    f"{parameter.name!r}; a hook takes one plain argument, `request`"
                )

    def has(self, spec: Callable[..., object]) -> bool:
        return bool(getattr(self._manager.hook, spec.__name__).get_hookimpls())

    def implementation(self, spec: _Hook[_Request, _Result]) -> _Hook[_Request, _Result]:
        """The plugin's own, for a built-in that wraps it. Call this before any is added."""
        (own,) = getattr(self._manager.hook, spec.__name__).get_hookimpls()
        return lambda request: cast(_Result, own.function(*[request][: len(own.argnames)]))

    def add_builtin(self, builtin: object) -> None:
        self._manager.register(builtin)

    def call(self, spec: _Hook[_Request, _Result], request: _Request) -> _Result:
        """Call the hook that `spec` declares. Taking the spec lets mypy check the types."""
        return cast(_Result, getattr(self._manager.hook, spec.__name__)(request=request))
