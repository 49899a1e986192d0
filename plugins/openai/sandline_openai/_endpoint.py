"""Chooses the API for a model, and recognises Azure's URLs."""

import re
from urllib.parse import parse_qsl, urlsplit

from sandline.plugin import ModelRequest
from sandline_openai._options import OpenAIOptions

_AZURE_DOMAINS = (".azure.com", ".azure.us", ".azure.cn")
_VERSION = re.compile(r"(?:ft:)?gpt-(\d)(?:\.(\d+))?(?![\d.])")
_RESPONSES_ONLY = re.compile(r"(?:^|-)(?:codex|pro|deep-research|computer-use)(?:-|$)")


def uses_responses(request: ModelRequest[OpenAIOptions]) -> bool:
    options = request.options
    if options.api or request.endpoint:
        return options.api == "responses"
    if _RESPONSES_ONLY.search(request.name):
        return True
    found = _VERSION.match(request.name)
    if not found or options.reasoning_effort == "none":
        return False
    # Since 5.4, chat completions refuses tools with reasoning. Since 5.6, reasoning is the default.
    return (int(found[1]), int(found[2] or 0)) >= ((5, 4) if options.reasoning_effort else (5, 6))


def split_url(url: str, responses: bool) -> tuple[str, str]:
    """Return the base to which the SDK appends its path, and the query."""
    base, _, query = url.partition("?")
    if is_azure(url):  # its portal shows the whole URL of a request
        base = re.sub(r"/(?:chat/completions|responses)/?$", "", base)
        if responses:  # this API takes the deployment as the model's name
            base = re.sub(r"/openai/deployments/[^/]+/?$", "/openai", base)
    return base, query


def is_azure(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(_AZURE_DOMAINS) or not takes_bearer(url)


def takes_bearer(url: str) -> bool:
    """False for Azure's dated API, on any host. It takes a key only in the header `api-key`."""
    parts = urlsplit(url)
    return not (
        "/openai/deployments/" in parts.path or "api-version" in dict(parse_qsl(parts.query))
    )
