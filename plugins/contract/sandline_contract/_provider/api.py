"""`Api`, which is what a test uses to talk to one of a provider's APIs."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pytest

import sandline
from sandline import AgentStep, Message, ModelClient, ToolSpec, UserMessage
from sandline.plugin import Samples
from sandline_contract._provider import encoding
from sandline_contract._provider.endpoint import PATIENCE, Endpoint, Gate, Reply, Request, serving
from sandline_contract._provider.samples import provider_module, provider_samples, sample_for
from sandline_contract._provider.searching import brief
from sandline_contract._skips import allowing_skips, not_checked, not_supported

KEY = "sample-key-5f1c9e"
QUESTION = (UserMessage(text="How is the weather?"),)
WEATHER = ToolSpec(
    name="weather",
    description="The weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}},
)


class _Loop(asyncio.SelectorEventLoop):
    """An event loop whose clock can jump, so that a test of a slow server is not slow."""

    skipped = 0.0

    def time(self) -> float:
        return time.monotonic() + self.skipped


class Api:
    def __init__(self, provider: str, samples: Samples, server: Endpoint, loop: _Loop) -> None:
        self.provider, self.samples, self.server, self._loop = provider, samples, server, loop
        self.unchecked: str | None = None
        """A test sets this to the reason why it could not check this API."""
        self.label = samples.name
        """For a report: the samples, and how the test last departed from their options."""

    def has(self, feature: str) -> bool:
        return feature in getattr(provider_module(self.provider), "model_features", ())

    def is_current(self) -> bool:
        """Whether the samples ask for the checks that release one's example would not pass."""
        if self.samples.contract_version < 2:
            self.unchecked = f"the samples {self.samples.name!r} do not set contract_version=2"
        return not self.unchecked

    def forms(self, scenario: str) -> list[Any]:
        """The sample in one piece and as a stream, as far as it has them."""
        sample = sample_for(self.samples, scenario)
        return [
            form for form in (sample.body, list(sample.stream or ()) or None) if form is not None
        ]

    def form(self, scenario: str) -> Any:
        """The sample in the form that the model expects."""
        return self.forms(scenario)[-1 if self.samples.streams else 0]

    def encode(self, form: Any) -> Reply:
        streams = self.samples.streams
        return encoding.streamed(self.samples, form) if streams else encoding.whole(form)

    def reply(self, scenario: str) -> Reply:
        return self.encode(self.form(scenario))

    def normalize(self, form: Any) -> AgentStep:
        return sandline.normalize_step(self.provider, form)

    def open(
        self, name: str = "sample", **options: Any
    ) -> AbstractAsyncContextManager[ModelClient]:
        changes = [f"{k} {'unset' if v is None else f'= {brief(v)}'}" for k, v in options.items()]
        self.label = ", with ".join(filter(None, [self.samples.name, ", ".join(changes)]))
        usual = {"base_url": self.server.url, "api_key": KEY, "retries": 0, "max_retry_delay": 0}
        given = {**self.samples.options, **usual, "timeout": 60, **options}
        given = {option: value for option, value in given.items() if value is not None}
        return sandline.open_model(f"{self.provider}:{name}", options=given)

    async def step(self, model: ModelClient, *script: Reply) -> AgentStep:
        self.server.play(*script)
        return await model.step(QUESTION, [WEATHER])

    async def sent(
        self,
        model: ModelClient,
        messages: Sequence[Message] = QUESTION,
        tools: Sequence[ToolSpec] = (),
        tool_choice: str | None = None,
    ) -> Request:
        """Take a step that gets an answer, and return its request."""
        self.server.play(self.reply("text"))
        step = await model.step(messages, tools, tool_choice=tool_choice)
        assert step.stop_reason == "done", f"the sample 'text' gave {described(step)}"
        count = len(self.server.requests)
        assert count == 1, f"one step made {count} requests"
        return self.server.requests[0]

    async def reach(self, gate: Gate) -> None:
        is_reached = await asyncio.to_thread(gate.reached.wait, PATIENCE)
        assert is_reached, "the request did not arrive"
        assert not gate.gave_up, "the provider blocked the event loop while it waited for a reply"

    async def skip_time(self, seconds: float) -> None:
        """Move the clock on, in parts, because a client sets a new timer for each read."""
        for _ in range(3):
            await asyncio.sleep(0.01)
            self._loop.skipped += seconds / 3
        await asyncio.sleep(0.01)


def described(step: AgentStep) -> str:
    return brief(step.model_dump(exclude_defaults=True, exclude={"turn"}))


_Test = Callable[[Any, Api], Coroutine[Any, Any, None]]


def each_api(feature: str | None = None) -> Callable[[_Test], Callable[..., None]]:
    """Make a pytest test that runs once for each `Samples`, if the provider has `feature`."""

    def decorate(test: _Test) -> Callable[..., None]:
        def run(self: object, provider: str, request: pytest.FixtureRequest) -> None:
            with allowing_skips(request), _without_certificates():
                features = getattr(provider_module(provider), "model_features", ())
                if feature and feature not in features:
                    not_supported(f"the provider does not declare {feature}")
                gaps = [_run(test, self, provider, each) for each in provider_samples(provider)]
                if reason := next(filter(None, gaps), None):
                    not_checked(reason)

        run.__name__, run.__doc__ = test.__name__, test.__doc__
        return run

    return decorate


@contextmanager
def _without_certificates() -> Iterator[None]:
    """Each new HTTP client takes up to 0.1 s to load the system's, and the server has no TLS."""
    with TemporaryDirectory() as empty, patch.dict(os.environ, SSL_CERT_DIR=empty):
        os.environ.pop("SSL_CERT_FILE", None)
        yield


def _run(test: _Test, suite: object, provider: str, samples: Samples) -> str | None:
    loop = _Loop()
    # The server ends first, since the runner waits for threads that may be waiting for the server.
    with asyncio.Runner(loop_factory=lambda: loop) as runner, serving() as server:
        api = Api(provider, samples, server, loop)
        try:
            runner.run(test(suite, api))
        except Exception as error:
            error.add_note(f"samples: {api.label}")
            raise
    return api.unchecked
