"""Passes a reply's text to the caller as it arrives, with keys redacted."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sandline import AgentStep, Message, ToolSpec
from sandline.plugin import Model, Secrets

_KEY_CHARACTERS = "".join(map(chr, range(ord("!"), ord("~") + 1)))


@dataclass(frozen=True)
class Streaming:
    """A model that also gives its text to `on_text`."""

    model: Model
    secrets: Secrets
    on_text: Callable[[str], object]

    async def step(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> AgentStep:
        held: list[str] = []

        def release() -> None:
            if text := "".join(held):
                self.on_text(self.secrets.redact(text))
            held.clear()

        def receive(piece: str) -> None:
            # The last word may be the start of a key, so it waits until it is whole.
            if whole := piece.rstrip(_KEY_CHARACTERS):
                held.append(whole)
                release()
            held.append(piece[len(whole) :])

        ask: Any = self.model.step
        streams = "on_text" in inspect.signature(ask).parameters
        step: AgentStep = await ask(messages, tools, **{"on_text": receive} if streams else {})
        if not streams:
            held.append(step.text)
        release()
        return step
