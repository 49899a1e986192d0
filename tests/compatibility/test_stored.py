"""What a release stored opens whole in every later one. The samples are never edited."""

import base64
import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from sandline_agent import describe, read_results, read_trace
from sandline_agent._batch import results
from sandline_agent._batch.cli import batch
from sandline_agent._events import VERSION as TRACE_VERSION
from sandline_contract._certify.certificate import Certificate

STORED = Path(__file__).with_name("stored")


def assert_holds(read, stored):
    """All that was stored was read. A later release may know more fields."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert_holds(read[name], value)
    elif isinstance(stored, list):
        for item, value in zip(read, stored, strict=True):
            assert_holds(item, value)
    elif isinstance(read, bytes):
        assert read == base64.b64decode(stored)
    else:
        assert read == (datetime.fromisoformat(stored) if isinstance(read, datetime) else stored)


def assert_opens_whole(read, path):
    stored = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert_holds([record.model_dump() for record in read(path)], stored)


def test_the_present_version_of_each_format_has_a_sample():
    assert (STORED / f"trace-{TRACE_VERSION}.jsonl").exists()
    assert (STORED / f"batch-{results.VERSION}").exists()
    assert (STORED / f"certificate-{Certificate.model_fields['version'].default}.json").exists()


@pytest.mark.parametrize("path", sorted(STORED.glob("trace-*")), ids=lambda path: path.name)
def test_a_trace(path):
    assert_opens_whole(read_trace, path)
    assert all(map(describe, read_trace(path)))


@pytest.mark.parametrize("path", sorted(STORED.glob("certificate-*")), ids=lambda path: path.name)
def test_a_certificate(path):
    text = path.read_text()
    assert_holds(Certificate.model_validate_json(text).model_dump(), json.loads(text))


@pytest.mark.parametrize("path", sorted(STORED.glob("batch-*")), ids=lambda path: path.name)
def test_a_batch_opens_and_resumes_with_nothing_out_of_date(path, tmp_path):
    copy = shutil.copytree(path, tmp_path / "batch")
    stored = copy / "tasks.results/results.jsonl"
    assert_opens_whole(read_results, stored)
    before, rows = stored.read_bytes(), read_results(stored)
    for row in rows:
        assert_opens_whole(read_trace, stored.parent / row.trace)

    model = f"openai:small?base_url=http://{rows[0].endpoint}/v1&temperature=0"
    settings = ["--prices=input=2,output=10", "-eMODE=fast", "-eAPI_TOKEN=rotated"]
    arguments = [str(copy / "tasks.jsonl"), "--on=namespace:", f"--model={model}", *settings]
    if (attempts := max(row.attempt for row in rows)) > 1:
        arguments.append(f"--attempts={attempts}")
    assert batch.main(arguments, standalone_mode=False) == 1  # one of the rows is a failure
    assert stored.read_bytes() == before
