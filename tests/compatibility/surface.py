"""The public surface as one fact a line, so that an addition only adds lines and a break loses one.

`python -m tests.compatibility.surface [PACKAGE...]` records new facts. It never removes any.
"""

import dataclasses
import importlib
import importlib.metadata
import inspect
import re
import sys
import typing
from pathlib import Path

import click
import pydantic

from sandline._core import hookspecs

RECORDS = Path(__file__).with_name("surface")
PLUGINS = sorted(path.name for path in Path(__file__).parents[2].glob("plugins/*/sandline_*"))
# These are checked in their own sessions.
HARNESSES = [f"sandline_{n}" for n in ("deepagents", "harbor", "inspect", "mcp", "pydantic_ai")]
PACKAGES = ["sandline", *(name for name in PLUGINS if name not in HARNESSES)]
_KERNEL_MODULES = ["sandline", "sandline.cli", "sandline.plugin", "sandline.sync"]
_SPECIAL = {"__aiter__", "__enter__", "__or__", "__call__"}
_PLUGIN_SETTINGS = (
    "accepts_host",
    "accepts_via",
    "keep_background_on_via",
    "key_variables",
    "url_variables",
    "vendor_domain",
)
# Callers are handed these and never make them.
_MADE_FOR_YOU = {
    "Agent",
    "ModelClient",
    "Process",
    "Reader",
    "Sandbox",
    "Server",
    "Services",
    "Writer",
}
_MADE_FOR_YOU |= {"SandlineEnvironment"}


def facts(package):
    found = set()
    for name in _KERNEL_MODULES if package == "sandline" else [package]:
        module = importlib.import_module(name)
        for export in getattr(module, "__all__", []):
            found.update(_export(f"{name}.{export}", getattr(module, export)))
    for entry in importlib.metadata.distribution(package).entry_points:
        found.add(f"entry point {entry.group} {entry.name}")
        if entry.group == "sandline.commands":
            found.update(_command(f"sandline {entry.name}", entry.load()))
        elif entry.group in ("sandline.transports", "sandline.providers"):
            found.update(_settings(f"{entry.name}:", entry.load()))
    if package == "sandline":
        for name, hook in vars(hookspecs).items():
            if name.startswith("sandline_"):
                found.update(_function(f"hook {name}", hook))
    return found


def recorded(package):
    path = RECORDS / f"{package}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


def assert_kept(package):
    now, before = facts(package), recorded(package)
    assert sorted(before - now) == [], "programs rely on these: keep them working"
    assert sorted(now - before) == [], f"if these are for good: python -m {__name__} {package}"


def _export(name, thing):
    yield name
    if inspect.isclass(thing):
        yield from _class(name, thing)
    elif inspect.isfunction(thing):
        yield from _function(name, thing)
    else:
        yield from _choices(name, thing)


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("sandline")


def _class(name, cls):
    for base in cls.__mro__[1:]:
        if issubclass(base, Exception) and not base.__name__.startswith("_"):
            yield f"{name} is a {base.__name__}"
    if options := getattr(cls, "options_model", None):
        inherited = set(_fields(f"{name}?", options.__base__))
        yield from set(_fields(f"{name}?", options)) - inherited
    if issubclass(cls, pydantic.BaseModel):
        yield from _fields(f"{name}.", cls)
    elif _is_ours(cls.__init__) and cls.__name__ not in _MADE_FOR_YOU:
        yield from _function(name, cls)
    # A harness's adapter has the methods that the harness asks for, and changes with it.
    for owner in filter(_is_ours, () if cls.__name__ == "SandlineEnvironment" else cls.__mro__):
        if _is_ours(start := vars(owner).get("__init__")) and not dataclasses.is_dataclass(owner):
            for attribute in re.findall(r"self\.([a-z]\w*)(?::| =)", inspect.getsource(start)):
                yield f"{name}.{attribute}"
        for member in {*vars(owner), *inspect.get_annotations(owner)}:
            if member in getattr(cls, "model_fields", ()):
                continue
            if member in _SPECIAL or not member.startswith(("_", "test_", "model_")):
                yield f"{name}.{member}"
                if inspect.isroutine(method := getattr(cls, member, None)):
                    yield from _function(f"{name}.{member}", method)


def _function(name, function):
    if inspect.iscoroutinefunction(function):
        yield f"{name} is async"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = []
    for position, parameter in enumerate(parameters, 1):
        places = {
            parameter.POSITIONAL_ONLY: f"#{position}",
            parameter.POSITIONAL_OR_KEYWORD: f"#{position} {parameter.name}",
            parameter.KEYWORD_ONLY: parameter.name,
            parameter.VAR_POSITIONAL: "*",
            parameter.VAR_KEYWORD: "**",
        }
        place = places[parameter.kind]
        if parameter.default is not parameter.empty:
            yield f"{name}({place} = {_shown(parameter.default)})"
        elif "*" in place:
            yield f"{name}({place})"
        else:
            required.append(place)
    # In one line, since a further required argument is a break too.
    yield f"{name}({', '.join(required)})"


def _fields(prefix, model):
    required = [name for name, field in model.model_fields.items() if field.is_required()]
    yield f"{prefix} requires [{', '.join(required)}]"
    for name, field in model.model_fields.items():
        default = "" if name in required else f" = {_shown(field.default)}"
        yield f"{prefix}{name}{default}"
        yield from _choices(f"{prefix}{name}", field.annotation)


def _choices(name, annotation):
    """The words that a value may be, and the fields of any unexported model that it may be."""
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        package = importlib.import_module(annotation.__module__.partition(".")[0])
        if annotation.__name__ not in getattr(package, "__all__", []):
            kind = annotation.model_fields.get("type")
            yield from _fields(f"{name}[{kind.default if kind else ''}].", annotation)
    for argument in typing.get_args(annotation):
        if typing.get_origin(annotation) is typing.Literal:
            yield f"{name} may be {argument!r}"
        else:
            yield from _choices(name, argument)


def _settings(scheme, plugin):
    if model := getattr(plugin, "options_model", None):
        yield from _fields(f"{scheme}?", model)
    for name in _PLUGIN_SETTINGS:
        value = getattr(plugin, name, ())
        for item in [value] if isinstance(value, bool | str) else value:
            yield f"{scheme} {name} {item}"


def _command(name, command):
    required = []
    for parameter in command.params:
        is_option = isinstance(parameter, click.Option)
        for flag in parameter.opts if is_option else [parameter.name.upper()]:
            takes_value = is_option and not parameter.is_flag
            default = parameter.default if takes_value else None
            shown = f" = {_shown(default)}" if isinstance(default, str | int | float) else ""
            yield f"{name} {flag}{' VALUE' * takes_value}{shown}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"{name} {flag} may be {choice!r}"
        if parameter.required:
            required.append(flag)
    yield f"{name} requires [{', '.join(required)}]"


def _shown(value):
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "..."


if __name__ == "__main__":
    RECORDS.mkdir(exist_ok=True)
    for package in sys.argv[1:] or PACKAGES:
        lines = sorted(recorded(package) | facts(package))
        (RECORDS / f"{package}.txt").write_text("".join(f"{line}\n" for line in lines))
