"""The plugin entry point. Only opening a model imports the SDK, which takes a second to load."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandline import AgentStep
from sandline.plugin import Model, ModelRequest, NormalizeRequest, hookimpl
from sandline_gemini._normalize import normalize
from sandline_gemini._options import GeminiOptions
from sandline_gemini._samples import contract_samples as contract_samples

options_model = GeminiOptions
key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")  # in the SDK's order
url_variables = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL")
model_features = ("call_ids", "extra_headers", "images", "on_text", "tool_choice")
vendor_domain = "googleapis.com"


@hookimpl
def sandline_normalize_step(request: NormalizeRequest) -> AgentStep:
    return normalize(request.body)


@hookimpl
@asynccontextmanager
async def sandline_model(request: ModelRequest[GeminiOptions]) -> AsyncIterator[Model]:
    client = await asyncio.to_thread(importlib.import_module, "sandline_gemini._client")
    async with client.open_gemini(request) as model:
        yield model
