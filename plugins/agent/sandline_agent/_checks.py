"""Refusing what `run_agent` cannot use, before a model is paid for."""

from sandline import InvalidRequest, Sandbox
from sandline_agent._prices import Prices


def check_arguments(
    prompt: object, model: object, sandbox: object, responder: object, prices: object
) -> None:
    if not isinstance(prompt, str):
        raise InvalidRequest(f"the prompt is a str, not {type(prompt).__name__}")
    if not prompt.strip():
        raise InvalidRequest("the prompt is empty; say what the agent is to do")
    if not _is_a_model(model):
        raise InvalidRequest(
            "model is a name such as 'openai:gpt-4o', or that of `async with sandline.open_model()`"
        )
    if not isinstance(sandbox, str | Sandbox):
        raise InvalidRequest(
            "sandbox is a target such as 'local', or the box of `async with sandline.connect(...)`"
        )
    if not (responder is None or callable(responder) or _is_a_model(responder)):
        raise InvalidRequest("responder is a model, its name, or a function of the messages")
    if not isinstance(prices, Prices | None):
        raise InvalidRequest("prices is Prices(input=..., output=...), in USD for a million tokens")


def _is_a_model(model: object) -> bool:
    return isinstance(model, str) or hasattr(model, "step")
