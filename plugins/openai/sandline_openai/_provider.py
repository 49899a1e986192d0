"""The plugin entry point. Only opening a model imports the SDK, which is slow to load."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline import AgentStep
from sandline.plugin import Model, ModelRequest, NormalizeRequest, hookimpl
from sandline_openai import _reply, _responses_reply
from sandline_openai._options import OpenAIOptions
from sandline_openai._samples import contract_samples as contract_samples

options_model = OpenAIOptions
key_variables = ("OPENAI_API_KEY",)
url_variables = ("OPENAI_BASE_URL",)
model_features = ("call_ids", "extra_headers", "images", "on_text", "tool_choice")
vendor_domain = "api.openai.com"


@hookimpl
def sandline_normalize_step(request: NormalizeRequest) -> AgentStep:
    chunks = request.chunks()
    if _responses_reply.is_response(chunks):
        return _responses_reply.normalize(chunks)
    return _reply.normalize(chunks)


@hookimpl
@asynccontextmanager
async def sandline_model(request: ModelRequest[OpenAIOptions]) -> AsyncIterator[Model]:
    client = await asyncio.to_thread(importlib.import_module, "sandline_openai._client")
    model = await asyncio.to_thread(client.OpenAIModel, request)
    async with model.sdk:
        yield model
