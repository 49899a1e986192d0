"""Target strings, and the options that come with them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import unquote

from pydantic import ConfigDict, Field, SecretStr, ValidationError

from sandline._core.errors import InvalidRequest
from sandline._core.usage_errors import suggest
from sandline._core.values import Value

_TARGET = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+._-]*)"
    r"(?::(?://(?P<authority>[^/?]*))?(?P<path>[^?]*))?"
    r"(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\[\]]+)\]|(?P<host>[^:\[\]]*))(?::(?P<port>[0-9]{1,5}))?")
_NOT_A_LIST = ("list_type", "tuple_type", "set_type", "frozen_set_type", "sequence_str")
_EXAMPLES = "local, local:/dir or ssh://user@host:port/dir"
_OPTIONS = "an image or a command is an option, as in ?image=NAME or ?command=PREFIX"


class Target(Value):
    """Where a sandbox is: `scheme://user:password@host:port/path`, percent-decoded."""

    scheme: str
    user: str | None = None
    password: SecretStr | None = Field(default=None, exclude=True)
    host: str | None = None
    port: int | None = None
    path: str | None = None
    """Always absolute. `/~` is the home directory, and `/~/x` is `x` inside it."""

    @staticmethod
    def parse(text: str) -> tuple[Target, dict[str, object]]:
        """Split a target from its query, whose options are not yet validated."""
        return _parse(text)


class Options(Value):
    """The base of a plugin's options. Unknown names are refused."""

    model_config = ConfigDict(extra="forbid")


OptionsT = TypeVar("OptionsT", bound=Options)


def _parse(text: str) -> tuple[Target, dict[str, object]]:
    """Error messages never quote the target, since it may hold a password."""
    match = _TARGET.fullmatch(text.strip())
    if not match or not match[0].isprintable():
        raise InvalidRequest(f"a target starts with its scheme and is one line, as in {_EXAMPLES}")
    scheme, path = match["scheme"].lower(), _decode(match["path"] or "")
    if path and not path.startswith("/"):
        raise InvalidRequest(
            f"a target's path is absolute: write {scheme}:/dir, or {scheme}:/~/dir for a directory "
            f"under the home; a host goes after ://, and {_OPTIONS}"
        )
    login, _, location = (match["authority"] or "").rpartition("@")
    user, has_password, password = login.partition(":")
    address = _ADDRESS.fullmatch(location)
    if not address or (address["port"] and not 0 < int(address["port"]) < 65536):
        raise InvalidRequest(
            f"the target's address must be host or host:port, with a port from 1 to 65535, as in "
            f"{scheme}://host:22/dir or {scheme}://[::1]/dir; percent-encode / and ? in a "
            f"password; {_OPTIONS}"
        )
    target = Target(
        scheme=scheme,
        user=_decode(user) or None,
        password=SecretStr(_decode(password)) if has_password else None,
        host=_decode(address["ipv6"] or address["host"]) or None,
        port=int(address["port"]) if address["port"] else None,
        path=path or None,
    )
    return target, parse_query(match["query"] or "")


def parse_query(query: str) -> dict[str, object]:
    """A repeated name gives a list. `+` stays a plus, since values are often file names."""
    values: dict[str, list[str]] = {}
    for pair in filter(None, query.split("&")):
        name, has_value, value = pair.partition("=")
        values.setdefault(_decode(name), []).append(_decode(value) if has_value else "true")
    return {name: found if len(found) > 1 else found[0] for name, found in values.items()}


def _decode(text: str) -> str:
    try:
        decoded = unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequest("the target's %-escapes are not UTF-8; write a % as %25") from None
    if "\0" in decoded:
        raise InvalidRequest("a target cannot hold a NUL (%00)")
    return decoded


def parse_options(model: type[OptionsT], values: Mapping[str, object], owner: str) -> OptionsT:
    """Validate `values`. The error names each bad option but not its value, which may be secret."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A query cannot show that a name which occurs once is meant as a list.
        wanted = {each["loc"] for each in error.errors() if each["type"] in _NOT_A_LIST}
        if lists := {k: [v] for k, v in values.items() if (k,) in wanted and isinstance(v, str)}:
            return parse_options(model, {**values, **lists}, owner)
        problems = []
        for problem in error.errors(include_input=False):
            name = str(problem["loc"][0]) if problem["loc"] else ""
            if problem["type"] == "extra_forbidden":
                problems.append(f"no option {name!r}{suggest(name, sorted(model.model_fields))}")
            else:
                reason = problem["msg"].removeprefix("Value error, ")
                problems.append(f"option {name!r}: {reason}" if name else reason)
        raise InvalidRequest(f"{owner}: {'; '.join(problems)}") from None
