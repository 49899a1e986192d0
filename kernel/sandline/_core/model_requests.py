"""What a provider plugin is given, and what it gives back."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

from pydantic import (
    BaseModel,
    Field,
    SecretStr,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from sandline._core.model_values import AgentStep, Message, ToolSpec
from sandline._core.target import Options

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\0(?! )[ -~]*(?<! )", re.ASCII)


class ModelOptions(Options):
    """The options that every provider takes.

    The kernel implements `timeout`, `retries` and `max_retry_delay`.
    """

    api_key: SecretStr | None = None
    api_key_env: str | None = None
    """The name of a variable that holds the key. This keeps the key off the command line."""
    base_url: str | None = Field(default=None, pattern=r"^https?://\S+$", repr=False)
    max_output_tokens: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    stream: bool = False
    extra_body: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Extra fields for the request body, as a dict or JSON text. They override the plugin's.

    `tools` is the exception: it adds to the caller's tools.
    """
    extra_headers: dict[str, SecretStr] = Field(default_factory=dict, repr=False)
    """Extra HTTP headers, as a dict or JSON text. They override the plugin's."""
    timeout: float = Field(default=600, gt=0, allow_inf_nan=False)
    """The time limit for one request, in seconds, including all of its reply."""
    retries: int = Field(default=4, ge=0)
    """How often to retry after a rate limit, a server error or a broken connection."""
    max_retry_delay: float = Field(default=120, ge=0)
    """Seconds. If the server asks for a longer wait, the step fails at once."""

    @field_validator("extra_body", mode="before")
    @classmethod
    def _decode(cls, value: object) -> object:
        try:
            text = value if isinstance(value, str) else json.dumps(value, allow_nan=False)
            return json.loads(text)
        except (ValueError, TypeError, RecursionError):
            raise ValueError('it must be a JSON object, such as {"top_k":20}') from None

    @field_validator("extra_headers", mode="wrap")
    @classmethod
    def _decode_headers(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        if cls.model_fields["extra_headers"].annotation != dict[str, SecretStr]:
            return validate(value)  # the plugin has an option of its own by this name
        try:
            headers = validate(json.loads(value) if isinstance(value, str) else value)
        except (ValueError, RecursionError):
            raise ValueError('it must be a JSON object of texts, such as {"X-Team":"a"}') from None
        for name, secret in headers.items():
            # An HTTP library would refuse such a header with an error that quotes it.
            if not _HEADER.fullmatch(f"{name}\0{secret.get_secret_value()}"):
                raise ValueError("use printable ASCII, with no space in a name or around a value")
        return headers

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if self.api_key and self.api_key_env:
            raise ValueError("give api_key or api_key_env, not both")
        return self


_Options = TypeVar("_Options", bound=ModelOptions)


@dataclass(frozen=True, kw_only=True)
class ModelRequest(Generic[_Options]):
    name: str
    """The model's name, without the provider's."""
    options: _Options
    """An instance of the plugin's `options_model`."""
    base_url: str | None = field(default=None, repr=False)
    """The `base_url` option, or else the first of the plugin's `url_variables` that is set."""
    api_key: SecretStr | None = None
    """The `api_key` option, or else a key from `key_variables` if `trusted` is true."""
    endpoint: str | None = None
    """The URL's host, unless that is in the plugin's `vendor_domain`."""
    trusted: bool = True
    """Whether the environment's credentials may be sent to this URL.

    If not, the plugin must stop its SDK from reading and sending them.
    """


@dataclass(frozen=True, kw_only=True)
class NormalizeRequest:
    body: Any = field(repr=False)
    """Decoded JSON, a list of decoded stream chunks, or the SDK's objects."""

    def chunks(self) -> list[Any]:
        """The body as a list, with pydantic objects turned back into JSON."""
        return [
            chunk.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
            if isinstance(chunk, BaseModel)
            else chunk
            for chunk in (self.body if isinstance(self.body, list) else [self.body])
        ]


class Model(Protocol):
    async def step(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> AgentStep:
        """Ask for the next reply. Make one request, and raise `RequestFailed` if it fails.

        The kernel prepares `messages`. There is at most one `SystemMessage`, and it comes first.
        There are no error steps. Each step is followed by one result for each of its calls, in the
        same order. A step's `turn` is None unless this provider produced it.

        A provider that lists `tool_choice` or `on_text` in its `model_features` also takes a
        keyword argument of that name. The kernel passes it only when it is set.
        """


class RequestFailed(Exception):
    """A provider's request failed. The kernel retries if that may help, or else returns `step`.

    `status` is the HTTP status, or None if the connection failed. `retry_after` is how long the
    server asked us to wait: seconds, or the text of a Retry-After header.
    """

    def __init__(
        self, step: AgentStep, status: int | None = None, retry_after: float | str | None = None
    ) -> None:
        super().__init__(step, status, retry_after)
        self.step = step
        self.status = status
        self.retry_after = retry_after


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A provider's reply in one scenario of the contract suite."""

    body: Any = None
    """The reply in one piece, as decoded JSON."""
    stream: Sequence[Any] | None = None
    """The same reply as decoded chunks."""
    finish_reason: str | None = None
    replayed: Sequence[Any] = ()
    """Pieces of JSON, such as signed parts, that the next request must hold, in this order."""


@dataclass(frozen=True, kw_only=True)
class Samples:
    """Replies of one API by scenario. A provider's `contract_samples()` returns a list of these."""

    name: str
    replies: Mapping[str, Sample]
    options: Mapping[str, object] = field(default_factory=dict)
    """The model options that select this API."""
    streams: bool = False
    """Whether the model, with these options, expects a stream."""
    encoding: Literal["sse", "ndjson", "json_array"] | Callable[[Sequence[Any]], bytes] = "sse"
    """How a stream's chunks become bytes. A function takes the chunks, and returns the body."""
    omits_zeros: bool = False
    """Whether the API leaves out a token count that is 0. A missing count then means 0."""
    contract_version: int = 1
    """Set this to 2. With 1, the suite leaves parts of P6 to P9 unchecked."""
