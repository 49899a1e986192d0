"""What the tools show the model, and what an edit does to a file that is not UTF-8."""

import base64
import random
import re

import pytest

from sandline import Image, ToolResult
from sandline_agent import read_trace, run_agent
from tests.agent.test_loop import DONE, Scripted, calls

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.fixture
def results(tmp_path):
    async def results(*pairs, takes_images=False, **settings):
        model = Scripted(calls(*pairs), DONE)
        model.takes_images = takes_images
        await run_agent("Work", model=model, sandbox=f"local:{tmp_path}", **settings)
        return [message for message in model.messages if isinstance(message, ToolResult)]

    return results


@pytest.mark.parametrize(("limit", "session"), [(30_000, False), (100, True)])
async def test_no_result_passes_its_limit(results, tmp_path, limit, session):
    noise = random.Random(0).randbytes(200_000)
    (tmp_path / "big").write_bytes(noise)
    (tmp_path / "small").write_bytes(b"\xff" * (limit - 1))
    (tmp_path / "text").write_text("😀" * limit)

    def own() -> bytes:
        return noise

    commands = ["cat big", "cat small", "cat text; cat big >&2; exit 3", "cat text; false"]
    found = await results(
        *(("shell", {"command": command}) for command in commands),
        *(("read_file", {"path": name}) for name in ("big", "small", "text")),
        ("own", {}),
        ("x" * 40_000, {}),
        tools=[own],
        max_tool_output=limit,
        session=session,
    )
    for result in found:
        assert limit / 2 < len(result.text.encode()) <= limit
        assert "bytes cut" in result.text
    assert found[2].text.endswith("[exit status 3]")
    cut = int(re.search(r"([\d,]+) bytes cut", found[1].text)[1].replace(",", ""))
    assert found[1].text.count("\\xff") + cut == limit - 1


@pytest.mark.parametrize(
    ("text", "encoding", "old", "new"),
    [
        ("name = 花子 # x", "shift_jis", "x", "太郎"),
        ("表示", "shift_jis", "\\", "/"),
        ("café x", "latin-1", "x", "é"),
        ("a x", "utf-16", "x", "yz"),
        ("花子 = x + 1", "utf-16-le", "x", "yz"),
        ("花子 x", "iso2022_jp", "x", "太郎"),
    ],
)
async def test_an_edit_never_mixes_encodings(results, tmp_path, text, encoding, old, new):
    (tmp_path / "f").write_text(text, encoding)
    (result,) = await results(("edit_file", {"path": "f", "old": old, "new": new}))
    assert (result.is_error, "not UTF-8" in result.text) == (True, True)
    assert (tmp_path / "f").read_text(encoding) == text


async def test_ascii_fits_in_a_file_of_another_encoding(results, tmp_path):
    (tmp_path / "f").write_text("花子 = 1", "shift_jis")
    await results(("edit_file", {"path": "f", "old": "= 1", "new": "= 2"}))
    assert (tmp_path / "f").read_text("shift_jis") == "花子 = 2"


async def test_an_image_is_shown_to_a_model_that_takes_images(results, tmp_path):
    files = {"whole": PNG, "cut": PNG[:40], "words": b"GIF89a is old;", "huge": PNG * 60_000}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    reads = [("read_file", {"path": name}) for name in files]
    whole, cut, words, huge = await results(*reads, takes_images=True, trace=tmp_path / "trace")
    assert whole.images == (Image(data=PNG, media_type="image/png"),)
    assert read_trace(tmp_path / "trace")[2].result == whole
    assert (cut.images, words.images, huge.images, huge.is_error) == ((), (), (), True)
    (unseen,) = await results(reads[0])
    assert (unseen.images, unseen.text[:7]) == ((), "\\x89PNG")
