"""The plugin entry point. Only opening a model imports the SDK, which is slow to load."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline import AgentStep
from sandline.plugin import Model, ModelRequest, NormalizeRequest, hookimpl
from sandline_anthropic._options import AnthropicOptions
from sandline_anthropic._reply import normalize
from sandline_anthropic._samples import contract_samples as contract_samples

options_model = AnthropicOptions
key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
url_variables = ("ANTHROPIC_BASE_URL",)
model_features = ("call_ids", "extra_headers", "images", "on_text", "tool_choice")
vendor_domain = "api.anthropic.com"


@hookimpl
def sandline_normalize_step(request: NormalizeRequest) -> AgentStep:
    return normalize(request.chunks())


@hookimpl
@asynccontextmanager
async def sandline_model(request: ModelRequest[AnthropicOptions]) -> AsyncIterator[Model]:
    client = await asyncio.to_thread(importlib.import_module, "sandline_anthropic._client")
    model = await asyncio.to_thread(client.Messages, request)
    async with model.sdk:
        yield model
