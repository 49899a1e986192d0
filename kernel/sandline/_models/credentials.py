"""Where a model's requests go, and which key may go with them."""

import os
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from pydantic import SecretStr

from sandline._core.errors import InvalidRequest
from sandline._core.model_requests import ModelOptions, ModelRequest

_Options = TypeVar("_Options", bound=ModelOptions)
_PORTS = {"http": 80, "https": 443}


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"


def model_request(plugin: object, name: str, options: _Options) -> ModelRequest[_Options]:
    """Choose the URL and the key.

    A key from the environment goes only to the URL that the environment names. If the environment
    names none, it goes only to the vendor.
    """
    if options.api_key_env:
        if not (named := _first_set([options.api_key_env])):
            raise InvalidRequest("the variable that api_key_env names is not set; export it")
        options = options.model_copy(update={"api_key": SecretStr(named.value)})

    usual_url = _first_set(getattr(plugin, "url_variables", ()))
    usual = usual_url and _origin(usual_url.value, usual_url.name)
    origin = _origin(options.base_url, "base_url") if options.base_url else usual
    domain = getattr(plugin, "vendor_domain", None)
    is_vendor = not origin or (
        origin.scheme == "https" and f".{origin.host}".endswith(f".{domain}")
    )
    trusted = origin == usual if usual else is_vendor

    key = options.api_key.get_secret_value().strip() if options.api_key else ""
    if not key and trusted:
        usual_key = _first_set(getattr(plugin, "key_variables", ()))
        key = usual_key.value if usual_key else ""
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequest("the API key holds a character that is not printable ASCII; reset it")
    return ModelRequest(
        name=name,
        options=options,
        base_url=options.base_url or (usual_url.value if usual_url else None),
        api_key=SecretStr(key) if key else None,
        endpoint=None if is_vendor else str(origin),
        trusted=trusted,
    )


def key_advice(plugin: object) -> str:
    """Advice to add when a request that had no key is refused."""
    if withheld := _first_set(getattr(plugin, "key_variables", ())):
        return (
            f"{withheld.name} is not sent to a custom base_url by default; "
            f"if it is the right key, add the option api_key_env={withheld.name}"
        )
    return "no key was given; name its variable with the option api_key_env"


class _Variable(NamedTuple):
    name: str
    value: str


def _first_set(names: list[str] | tuple[str, ...]) -> _Variable | None:
    variables = (_Variable(name, os.getenv(name, "").strip()) for name in names)
    return next((variable for variable in variables if variable.value), None)


def _origin(url: str, source: str) -> _Origin:
    """The error never quotes the URL, since it may hold a password."""
    problem = InvalidRequest(f"{source} must be a URL such as http://localhost:8000/v1")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise problem from None
    # HTTP libraries disagree about the host of a URL that holds a backslash.
    if parts.scheme not in _PORTS or not parts.hostname or "\\" in url or not url.isprintable():
        raise problem
    return _Origin(parts.scheme, parts.hostname, _PORTS[parts.scheme] if port is None else port)
