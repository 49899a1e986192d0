"""Computes a step's cost from the caller's prices or from the genai-prices table."""

from typing import Annotated

from pydantic import Field

from sandline import AgentStep, Usage
from sandline.plugin import Options, Value

_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_TABLE_NAMES = {"gemini": "google"}


class Prices(Options):
    """Prices in USD per million tokens. `cached` and `cache_write` default to the `input` price."""

    input: _Rate
    output: _Rate
    cached: _Rate | None = None
    cache_write: _Rate | None = None


class Cost(Value):
    usd: float
    source: str
    """Where the prices came from: `caller`, or `genai-prices` and its version."""


def cost_of(step: AgentStep, prices: Prices | None) -> Cost | None:
    usage = step.usage
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    if prices is None:
        return None if step.endpoint else table_cost(step.provider, step.model, usage)
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    millionths = (
        max(0, usage.input_tokens - cached - written) * prices.input
        + cached * (prices.input if prices.cached is None else prices.cached)
        + written * (prices.input if prices.cache_write is None else prices.cache_write)
        + usage.output_tokens * prices.output
    )
    return Cost(usd=millionths / 1e6, source="caller")


def why_unpriced(model: str, endpoint: str | None) -> str:
    if endpoint:
        return f"{endpoint} is a custom endpoint, to which no vendor's prices apply"
    return f"genai-prices has no price for {model}"


def table_cost(provider: str | None, model: str | None, usage: Usage) -> Cost | None:
    if not provider or not model:
        return None
    import genai_prices  # slow to import, and not needed to read a trace

    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.output_tokens,
        )
        price = genai_prices.calc_price(
            tokens, model.removeprefix("models/"), provider_id=_TABLE_NAMES.get(provider, provider)
        )
    except (LookupError, ValueError):  # an unknown model, or counts that contradict each other
        return None
    return Cost(usd=float(price.total_price), source=f"genai-prices {genai_prices.__version__}")
