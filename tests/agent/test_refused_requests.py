"""How a run ends when a model or its server refuses."""

import pytest

from sandline_agent import run_agent
from sandline_agent._batch.results import is_the_models_fault
from tests.support.chat import Anthropic, OpenAI, Responses, failure

READ = {"read_file": {"path": "a.png"}}


async def run(endpoint, directory, **options):
    (directory / "a.png").write_bytes(b"\x89PNG\r\n\x1a\nIEND")
    async with endpoint.model(retries=0) as model:
        return await run_agent("Work", model=model, sandbox=f"local:{directory}", **options)


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        (OpenAI, failure(500, "image input is not supported")),
        (OpenAI, failure(400, "content must be a string")),
        (Responses, failure(404, "No endpoints found that support image input")),
        (Anthropic, failure(413, "Request exceeds the maximum size")),
    ],
)
async def test_A1_a_refused_image_ends_the_run_and_names_the_fix(api, refusal, tmp_path):
    with api(api.calls(**READ), refusal, api.says("Done")) as endpoint:
        result = await run(endpoint, tmp_path)
    assert (result.status, result.steps) == ("error", 2)
    assert "--no-images" in result.error


async def test_images_can_be_turned_off(tmp_path):
    with OpenAI(OpenAI.calls(**READ), failure(400, "No")) as endpoint:
        result = await run(endpoint, tmp_path, images=False)
    assert "iVBOR" not in str(endpoint.requests[-1].body)
    assert "--no-images" not in result.error


@pytest.mark.parametrize("on_text", [None, len])
@pytest.mark.parametrize(
    ("api", "reply", "own"),
    [
        (OpenAI, OpenAI.says(None, refusal="No"), True),
        (OpenAI, OpenAI.says("So", "content_filter"), False),
        (OpenAI, failure(400, "This model's maximum context length is 8192 tokens"), True),
        (Responses, Responses.says("", content=[{"type": "refusal", "refusal": "No"}]), True),
        (
            Responses,
            Responses.reply([], "incomplete", incomplete_details={"reason": "content_filter"}),
            False,
        ),
        (Anthropic, Anthropic.says("No", "refusal"), True),
        (Anthropic, failure(400, "prompt is too long: 9 tokens > 8 maximum"), True),
        (Anthropic, failure(529, "Overloaded"), False),
    ],
)
async def test_A4_whose_fault_a_refusal_is(api, reply, own, on_text, tmp_path):
    with api(reply) as endpoint:
        result = await run(endpoint, tmp_path, on_text=on_text)
    assert result.status == "error"
    assert is_the_models_fault(result.stop_reason, result.finish_reason) == own
