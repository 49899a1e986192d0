"""Tests that a request carries the model's name, the key and the options (P8)."""

import base64
import json
import os
from contextlib import suppress
from typing import Any
from unittest.mock import patch
from urllib.parse import urlencode

from sandline import InvalidRequest, SandlineError, Unsupported
from sandline_contract._provider import encoding, generating
from sandline_contract._provider.api import KEY, QUESTION, WEATHER, Api, each_api
from sandline_contract._provider.endpoint import Request
from sandline_contract._provider.generating import word
from sandline_contract._provider.samples import provider_module
from sandline_contract._provider.searching import brief, find, leaves

_CHOICES = {"auto": {"auto"}, "none": {"none"}, "required": {"required", "any"}}


def holds(request: Request, secret: str) -> bool:
    basic = request.headers.get("authorization", "").partition("Basic ")[2]
    return secret in repr(request) or secret.encode() in base64.b64decode(basic)


async def sent_with(api: Api, **options: Any) -> Request | None:
    """Return None if the provider refuses the options, as it should if its API lacks them."""
    with suppress(InvalidRequest, Unsupported):
        async with api.open(**options) as model:
            await api.sent(model, QUESTION, [WEATHER])
            return await api.sent(model, QUESTION, [WEATHER])  # the options must last
    return None


def has_number(request: Request, number: float) -> bool:
    values = [leaf for leaf in leaves(request.body) if not isinstance(leaf, bool)]
    return number in values or str(number) in values or f"={number}" in request.path


class Settings:
    @each_api()
    async def test_P8_the_name_the_key_and_the_url_are_used(self, api: Api) -> None:
        name = f"Org/{word('name')}-7B.v2:q4"
        async with api.open(name, base_url=f"{api.server.url}/gateway/v9") as model:
            request = await api.sent(model)
        assert name in request.path or find([request.body, request.headers], name), request
        assert request.path.startswith("/gateway/v9"), "the path of base_url was dropped"
        is_signed = "signature" in repr(request.headers).lower()
        assert holds(request, KEY) or is_signed, f"the key is not in {request}"

    @each_api()
    async def test_P8_the_path_and_the_query_of_the_url_are_kept(self, api: Api) -> None:
        async def sent_to(end: str) -> Request:
            async with api.open(base_url=api.server.url + end) as model:
                return await api.sent(model)

        def path_of(request: Request) -> str:
            return request.path.partition("?")[0].removesuffix("/")

        usual = await sent_to("/Gate/v9")
        assert f"{path_of(usual)}/".startswith("/Gate/v9/"), usual.path
        assert path_of(await sent_to("/Gate/v9/")) == path_of(usual), "a final slash matters"
        if not api.is_current():
            return
        query = [("Team", "a/b&c=d+é %41"), ("blank", ""), ("tag", "1"), ("tag", "2/")]
        for path in ("/Gate/v9", "/Gate/v9/"):
            request = await sent_to(f"{path}?{urlencode(query, safe='/')}")
            assert path_of(request) == path_of(usual), "the query of base_url changed the path"
            is_kept = sorted(request.query) == sorted(usual.query + query)
            assert is_kept, f"base_url has the query {query}, but {request.query} was sent"

    @each_api()
    async def test_P8_a_key_from_the_environment_stays_off_another_url(self, api: Api) -> None:
        variables = getattr(provider_module(api.provider), "key_variables", ())
        api.server.play(api.reply("text"))
        with patch.dict(os.environ, dict.fromkeys(variables, KEY)), suppress(SandlineError):
            async with api.open(api_key=None) as model:
                await model.step(QUESTION)
        assert not any(holds(request, KEY) for request in api.server.requests)

    @each_api()
    async def test_P8_options_are_sent_or_refused(self, api: Api) -> None:
        if not api.is_current():
            return
        cases: list[dict[str, Any]] = [
            {"temperature": 0.37, "max_output_tokens": 54_321},
            {"temperature": 0.0},
        ]
        for options in cases:
            if request := await sent_with(api, **options):
                for name, value in options.items():
                    assert has_number(request, value), f"{name}={value} is not in {request}"
            elif len(options) > 1:
                cases += [{name: value} for name, value in options.items()]

    @each_api()
    async def test_P8_extra_body_overrides_fields_and_adds_to_tools(self, api: Api) -> None:
        if not api.is_current():
            return
        extra = {word("field"): {"a_b": [0, False, "é"]}, "temperature": 0.91}
        tool = {"type": word("tool")}
        body = {**extra, "tools": [tool]}
        request = await sent_with(api, extra_body=body, temperature=0.37)
        if request := request or await sent_with(api, extra_body=body):
            for name, value in extra.items():
                is_there = any(path[-1:] == (name,) for path in find(request.body, value))
                assert is_there, f"{name} of extra_body is not in {brief(request.body)}"
            for wanted in (tool, WEATHER.description):
                assert len(find(request.body, wanted)) == 1, f"{wanted!r}: {brief(request.body)}"

    @each_api()
    async def test_P8_the_option_stream_asks_for_a_stream(self, api: Api) -> None:
        if not api.is_current():
            return
        # Some APIs always stream, and then there is nothing to ask for.
        if api.samples.streams:
            return
        async with api.open() as model:
            usual = await api.sent(model)
        api.server.play(encoding.streamed(api.samples, api.forms("text")[-1]))
        with suppress(InvalidRequest, Unsupported):
            async with api.open(stream=True) as model:
                step = await model.step(QUESTION)
            assert api.server.requests != [usual], "stream=true does not change the request"
            assert step.stop_reason == "done", f"with stream=true: {step.error}"

    @each_api("extra_headers")
    async def test_P8_extra_headers_are_sent_and_override(self, api: Api) -> None:
        async with api.open() as model:
            usual = (await api.sent(model)).headers
        own = [n for n, v in usual.items() if KEY in v or n.endswith(("user-agent", "-version"))]
        for spell in (str.lower, str.title, str.upper):
            extra = {spell(name): f"{word(name)} Ab=/;c" for name in ("x-team", *own)}
            async with api.open(extra_headers=extra) as model:
                headers = (await api.sent(model)).headers
            assert {name: headers.get(name.lower()) for name in extra} == extra
            assert not usual.keys() - headers.keys(), "extra_headers displaced other headers"

    @each_api("tool_choice")
    async def test_P8_each_tool_choice_is_sent(self, api: Api) -> None:
        tools = [generating.tool(n) for n in range(2)]
        async with api.open() as model:
            usual = (await api.sent(model, QUESTION, tools)).body
            bodies = {
                choice: (await api.sent(model, QUESTION, tools, choice)).body
                for choice in (*_CHOICES, *(tool.name for tool in tools))
            }
            later = (await api.sent(model, QUESTION, tools)).body
        assert leaves(later).count(tools[1].name) == leaves(usual).count(tools[1].name)
        texts = [json.dumps(body) for body in bodies.values()]
        same = [choice for choice, t in zip(bodies, texts, strict=True) if texts.count(t) > 1]
        assert not same, f"the choices {same} give the same request"
        for choice, own in _CHOICES.items():
            added = {str(v).lower() for v in leaves(bodies[choice]) if v and v not in leaves(usual)}
            wrong = added & set().union(*_CHOICES.values()) - own
            assert not wrong, f"the choice {choice!r} is sent as {wrong}"
        for chosen, other in (tools, tools[::-1]):
            body = bodies[chosen.name]
            assert len(find(body, chosen.name)) > len(find(body, other.name)), brief(body)
