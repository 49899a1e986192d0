"""`open_model` and `normalize_step`: loading a provider plugin and calling its hooks."""

import asyncio
import functools
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager

from pydantic import SecretStr

from sandline._core import discovery
from sandline._core.errors import InvalidRequest, SandlineError
from sandline._core.hooks import Hooks
from sandline._core.hookspecs import sandline_model, sandline_normalize_step
from sandline._core.model_requests import ModelOptions, NormalizeRequest
from sandline._core.model_values import AgentStep
from sandline._core.target import parse_options, parse_query
from sandline._core.usage_errors import explains_misuse
from sandline._models.client import ModelClient, checked_step
from sandline._models.credentials import model_request
from sandline._models.features import Features, header_values
from sandline._models.reply import decode
from sandline._models.secrets import Secrets
from sandline._models.verdicts import with_overflow

_MODEL = re.compile(r"(?P<provider>[\w.-]+):(?P<name>[^?\s]+)(?:\?(?P<query>.*))?")


def normalize_step(provider: str, body: object) -> AgentStep:
    """Turn a provider's raw reply into an `AgentStep`, without a key or the network.

    `body` is decoded JSON, a list of decoded stream chunks, the SDK's objects, or the bytes that
    the server sent. A malformed reply gives an error step, and never raises.
    """
    if not isinstance(provider, str):
        raise InvalidRequest("the provider's name comes first: normalize_step('openai', body)")
    hooks = _hooks(provider, discovery.load("provider", provider))
    body = decode(body) if isinstance(body, bytes) else body
    request = NormalizeRequest(body=list(body) if isinstance(body, tuple | Iterator) else body)
    try:
        step = hooks.call(sandline_normalize_step, request)
    except SandlineError:
        raise
    except Exception as error:
        why = (
            f"the {provider} plugin cannot read the reply ({type(error).__name__}: {error!s:.300})"
        )
        step = AgentStep(stop_reason="error", error=why.encode(errors="replace").decode())
    return with_overflow(checked_step(step, provider)).model_copy(update={"provider": provider})


@explains_misuse("async with sandline.open_model(...) as model:")
@asynccontextmanager
async def open_model(
    model: str, *, options: Mapping[str, object] | None = None
) -> AsyncIterator[ModelClient]:
    """Open `PROVIDER:NAME`, such as `gemini:gemini-2.5-flash?temperature=0`.

    `options` are added to those in the query, and override them.
    """
    match = _MODEL.fullmatch(model.strip()) if isinstance(model, str) else None
    if not match or not match[0].isprintable():
        raise InvalidRequest("a model is written PROVIDER:NAME, as in gemini:gemini-2.5-flash")
    provider, name = match["provider"].lower(), match["name"]
    plugin = await asyncio.to_thread(discovery.load, "provider", provider)  # SDKs import slowly
    hooks = _hooks(provider, plugin)
    values = parse_query(match["query"] or "") | dict(options or {})
    settings = parse_options(getattr(plugin, "options_model", ModelOptions), values, provider)
    features = Features(provider, plugin)
    features.check_options(settings)
    request = model_request(plugin, name, settings)
    keys = [v.get_secret_value() for _, v in request.options if isinstance(v, SecretStr)]
    keys += header_values(settings, only_keys=True)
    secrets = Secrets(keys, getattr(plugin, "key_variables", ()))
    async with hooks.call(sandline_model, request) as opened:
        yield ModelClient(provider, opened, request, secrets, features)


@functools.cache
def _hooks(provider: str, plugin: object) -> Hooks:
    return Hooks(provider, plugin, required=[sandline_model, sandline_normalize_step])
