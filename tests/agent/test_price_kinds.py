"""A cost follows the tier, the speed and the kind of token that the reply names, or is unknown."""

import pytest

from sandline import Usage, normalize_step
from sandline_agent._prices import cost_of
from tests.support import gemini
from tests.support.chat import Anthropic, OpenAI, Responses

TOKENS = {"input_tokens": 1000, "output_tokens": 1000}
AN_HOUR = {
    "cache_creation_input_tokens": 100_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 100_000},
}


def gpt(model="gpt-5", tier=None, **more):
    usage = {"prompt_tokens": 1000, "completion_tokens": 1000, **more}
    return "openai", OpenAI.says("Hi") | {"model": model, "usage": usage, "service_tier": tier}


def claude(model, **more):
    return "anthropic", Anthropic.says("Hi") | {"model": model, "usage": TOKENS | more}


def google(model, **more):
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 1000, **more}
    return "gemini", gemini.says("Hi", usage=usage) | {"modelVersion": model}


def images(count):
    return [{"modality": "IMAGE", "tokenCount": count}]


@pytest.mark.parametrize(
    ("reply", "usd"),
    [
        (gpt(tier="default"), 0.01125),
        (gpt(tier="priority"), 0.0225),
        (gpt(tier="scale"), None),
        (
            (
                "openai",
                Responses.says("Hi")
                | {"model": "gpt-5", "usage": TOKENS, "service_tier": "priority"},
            ),
            0.0225,
        ),
        (gpt("gpt-audio", completion_tokens_details={"audio_tokens": 1000}), 0.0665),
        (gpt(completion_tokens_details={"audio_tokens": 1000}), None),
        (claude("claude-opus-5", speed="standard", service_tier="standard"), 0.03),
        (claude("claude-opus-5", speed="fast"), 0.06),
        (claude("claude-opus-5", speed="fast", service_tier="priority"), None),
        (claude("claude-haiku-4-5", speed="fast"), None),
        (claude("claude-haiku-4-5", **AN_HOUR), 0.206),
        (google("gemini-3-pro-image-preview", candidatesTokensDetails=images(1000)), 0.122),
        (google("gemini-2.5-flash", serviceTier="standard"), 0.0028),
        (google("gemini-2.5-flash", serviceTier="priority"), None),
        (google("gemini-2.5-flash", trafficType="PROVISIONED_THROUGHPUT"), None),
        (
            google(
                "gemini-2.5-flash", promptTokensDetails=images(100), cachedContentTokenCount=500
            ),
            0.002665,
        ),
    ],
)
def test_the_cost(reply, usd):
    cost = cost_of(normalize_step(*reply), None)
    assert (cost and cost.usd) == (usd and pytest.approx(usd))


def test_kinds_add_up():
    usages = [
        Usage(**TOKENS, by_kind=kinds) for kinds in ({"input_image": 1}, None, {"input_image": 2})
    ]
    assert Usage.total(usages).by_kind == {"input_image": 3}
