"""Validates the arguments of `run_agent` before any model request costs money."""

import inspect

from sandline import InvalidRequest, Sandbox
from sandline_agent._prices import Prices


def check_arguments(
    prompt: object,
    model: object,
    sandbox: object,
    responder: object,
    prices: object,
    on_text: object,
) -> None:
    if not isinstance(prompt, str):
        raise InvalidRequest(f"the prompt is a str, not {type(prompt).__name__}")
    if not prompt.strip():
        raise InvalidRequest("the prompt is empty; say what the agent is to do")
    if not _is_a_model(model):
        raise InvalidRequest(
            "model is a name such as 'openai:gpt-4o', or the object that "
            "`async with sandline.open_model(...)` yields"
        )
    if not isinstance(sandbox, str | Sandbox):
        raise InvalidRequest(
            "sandbox is a target such as 'local', or the object that "
            "`async with sandline.connect(...)` yields"
        )
    if not (responder is None or callable(responder) or _is_a_model(responder)):
        raise InvalidRequest(
            "responder is a model, a model name, or a function that takes messages"
        )
    if not isinstance(prices, Prices | None):
        raise InvalidRequest("prices is Prices(input=..., output=...), in USD per million tokens")
    if inspect.iscoroutinefunction(on_text):
        raise InvalidRequest("on_text is never awaited; pass a plain function, not an async one")


def _is_a_model(model: object) -> bool:
    return isinstance(model, str) or hasattr(model, "step")
