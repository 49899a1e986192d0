"""Computes a step's cost from the caller's prices or from the genai-prices table."""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated

from pydantic import Field

from sandline import AgentStep, Usage
from sandline.plugin import Options, Value

_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_TABLE_NAMES = {"gemini": "google"}
_STANDARD = ("", "default", "standard", "unspecified", "on_demand", "traffic_type_unspecified")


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
        return (
            None if step.endpoint else _table_cost(step.provider, step.model, usage, _terms(step))
        )
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    millionths = (
        max(0, usage.input_tokens - cached - written) * prices.input
        + cached * (prices.input if prices.cached is None else prices.cached)
        + written * (prices.input if prices.cache_write is None else prices.cache_write)
        + usage.output_tokens * prices.output
    )
    return Cost(usd=millionths / 1e6, source="caller")


@cache
def why_unpriced(model: str, endpoint: str | None) -> str:
    if endpoint:
        return f"{endpoint} is a custom endpoint, to which no vendor's prices apply"
    provider, _, name = model.partition(":")
    if table_cost(provider, name, Usage(input_tokens=1, output_tokens=1)):
        return (
            f"genai-prices lists {model}, but not the service tier, speed, kind of token or model "
            "that one of the replies reports"
        )
    return f"genai-prices has no price for {model}"


def table_cost(provider: str | None, model: str | None, usage: Usage) -> Cost | None:
    """The list price, in the standard tier."""
    return _table_cost(provider, model, usage, {})


def _terms(step: AgentStep) -> dict[str, str]:
    """The ways in which the step was not served as standard, in the table's words."""
    tier = (step.service_tier or "").lower().removeprefix("service_tier_")
    terms = {
        "processing" if tier == "batch" else "service_tier": tier.removeprefix("on_demand_"),
        "speed": (step.speed or "").lower(),
    }
    return {name: value for name, value in terms.items() if value not in _STANDARD}


def _table_cost(
    provider: str | None, model: str | None, usage: Usage, terms: dict[str, str]
) -> Cost | None:
    if not provider or not model:
        return None
    import genai_prices  # slow to import, and not needed to read a trace

    now, kinds = datetime.now(UTC), usage.by_kind or {}
    # A reply lists only the kinds that it has, but the table wants to know each overlap.
    overlaps = [f"cache_{k}_read" for k in ("audio", "image", "video") if f"input_{k}" in kinds]
    counts = {f"{kind}_tokens": n for kind, n in (dict.fromkeys(overlaps, 0) | kinds).items()}
    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.output_tokens,
            **counts,
        )
        price = genai_prices.calc_price(
            tokens,
            model.removeprefix("models/"),
            provider_id=_TABLE_NAMES.get(provider, provider),
            genai_request_timestamp=now,
            price_context=terms or None,
        )
    except (LookupError, ValueError):  # an unknown model, or counts that contradict each other
        return None
    # The table silently falls back on the standard price for what it does not list.
    listed = {
        term
        for variant in price.model.price_variants or ()
        if variant.when.items() <= terms.items()
        and (variant.constraint is None or variant.constraint.active(now))
        for term in variant.when
    }
    dearer = [kind for kind in kinds if kind.startswith(("output_", "cache_write_"))]
    if terms.keys() - listed or not all(
        getattr(price.model_price, f"{k}_mtok", None) for k in dearer
    ):
        return None
    return Cost(usd=float(price.total_price), source=f"genai-prices {genai_prices.__version__}")
