"""Opens a run's model and responder, and looks up their names, API keys and prices."""

import asyncio
import functools
import operator
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import sandline
from sandline import InvalidRequest, ModelClient
from sandline.plugin import Secrets
from sandline_agent._prices import Prices, table_cost, why_unpriced


@asynccontextmanager
async def open_models(
    model: str, responder: str | None
) -> AsyncIterator[tuple[ModelClient, ModelClient | None]]:
    async with (
        sandline.open_model(model) as client,
        sandline.open_model(responder) if responder else nullcontext() as responder_client,
    ):
        yield client, responder_client


def label(model: object) -> str:
    if isinstance(model, ModelClient):
        return f"{model.provider}:{model.name}"
    return type(model).__name__


def secrets_of(*models: object) -> Secrets:
    keys = (model.secrets for model in models if isinstance(model, ModelClient))
    return functools.reduce(operator.or_, keys, Secrets())


async def load_prices(
    model: object, responder: object, prices: Prices | None, max_cost: float | None
) -> Prices | None:
    """Return the responder's prices. Raise if `max_cost` is set and a model has no prices."""
    same = (label(responder), _endpoint(responder)) == (label(model), _endpoint(model))
    responder_prices = prices if same else None
    usage = sandline.Usage(input_tokens=1, output_tokens=1)
    for client, own_prices in ((model, prices), (responder, responder_prices)):
        if own_prices or not isinstance(client, ModelClient):
            continue
        cost = None
        if not client.endpoint:
            cost = await asyncio.to_thread(table_cost, client.provider, client.name, usage)
        if max_cost is not None and not cost:
            raise InvalidRequest(
                f"a cost limit needs prices, and {why_unpriced(label(client), client.endpoint)}; "
                "pass your own prices, or remove the limit"
            )
    return responder_prices


def _endpoint(model: object) -> str | None:
    return model.endpoint if isinstance(model, ModelClient) else None
