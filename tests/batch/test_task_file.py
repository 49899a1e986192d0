"""The task file is checked whole, before anything runs."""

import pytest

from sandline import InvalidRequest
from sandline_agent._batch.tasks import read_tasks

GOOD = '{"id": "a", "prompt": "Work"}'


@pytest.fixture
def read(tmp_path):
    def read(content, default="local"):
        path = tmp_path / "tasks.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tasks(path, default)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_it_is_read_as_editors_save_it(read, encoding, ending):
    lines = [GOOD, "", "  ", '\ufeff{"id": 7, "prompt": "é\u2028\x85😀", "check": null}']
    tasks = read(ending.join(lines).encode(encoding))
    assert [(task.id, task.prompt) for task in tasks] == [("a", "Work"), ("7", "é\u2028\x85😀")]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ('"prompt": "x"', "'prompt' is given twice"),
        ('"chek": "x"', "did you mean 'check'"),
        ('"difficulty": 3', '"metadata"'),
        ('"check": ["true"]', '"check" must be a shell command'),
        ('"check": " "', '"check" must be a shell command'),
        ('"check": "a\\u0000"', "NUL"),
        ('"check": "\\ud83d"', "surrogate"),
        ('"check_timeout": "9"', "positive number"),
        ('"metadata": {"a": NaN}', "NaN"),
        ('"metadata": ' + '{"a":' * 150 + "1" + "}" * 150, "nested"),
        ('"metadata": ' + "[" * 100_000, "nested"),
        ('"target": "local:work"', "absolute"),
        ('"files": {"a": "absent.txt"}', "no file or directory 'absent.txt'"),
        ('"files": {"a": "' + "x" * 5000 + '"}', '{"text"'),
        ('"files": {"a": ""}', "no file or directory"),
        ('"files": ["a"]', '"files" must be an object'),
        ('"files": {"/etc/a": {"text": ""}}', "is not inside the task's"),
        ('"check": "true", "check_files": {"a/../..": "."}', "is not inside the task's"),
        ('"check": "true", "check_files": {"./": "."}', "is not inside the task's"),
        ('"check_files": {"a": "."}', 'needs a "check"'),
        ("", "column"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_line(read, fields, words):
    with pytest.raises(InvalidRequest, match="line 3: ") as caught:
        read(f'{GOOD}\r\n\r\n{{"id": "b", "prompt": "Work", {fields}}}')
    assert words in str(caught.value)
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\n", "has no tasks"),
        ('{"id": 1, "prompt": "a"}\n{"id": "1", "prompt": "b"}', "line 2: line 1 has the id '1'"),
        ('{"id": "a"}', 'line 1: "prompt" is missing'),
        (f"[\n{GOOD},\n{GOOD}\n]", "line 1: .* no array"),
        (f"{GOOD}\né".encode("latin-1"), "line 2 is not UTF-8"),
    ],
)
def test_a_wrong_file_is_refused(read, content, words):
    with pytest.raises(InvalidRequest, match=words):
        read(content)


def test_every_wrong_line_is_reported(read, caplog):
    with pytest.raises(InvalidRequest, match="2 lines are wrong"):
        read(f"{GOOD}\n7", default=None)
    first, second = caplog.messages
    assert "line 1" in first
    assert "--on" in first
    assert "line 2" in second
