"""No row is lost, doubled or silently mixed with others."""

import os
import pty
import resource
import signal

import pytest

from sandline import InvalidRequest, SandlineError
from sandline_agent import read_results, read_trace
from sandline_agent._batch.store import open_store
from tests.batch.rig import PRICES, wait_for_row
from tests.support.contract import counts
from tests.support.programs import need


def test_a_torn_line_is_run_again_and_its_trace_is_kept(rig):
    rig.write(a="true a", b="true b")
    rig.run("-j", 1)
    first, second = rig.results.read_bytes().splitlines(keepends=True)
    for tail in [*(second[:end] for end in range(len(second) - 1)), second[:5] + bytes(9)]:
        rig.results.write_bytes(first + tail)
        assert list(rig.rows) == ["a"]
    assert rig.run() == 0
    assert rig.results.read_bytes().startswith(first)
    assert (list(rig.rows), rig.rows["b"].trace[-8:]) == (["a", "b"], ".2.jsonl")
    assert len(os.listdir(rig.output / "traces")) == 3

    rig.results.write_bytes(first.rstrip())  # whole, but for its newline
    rig.run()
    assert list(rig.rows) == ["a", "b"]
    assert rig.endpoint.started == ["true a", "true b", "true b", "true b"]


@pytest.mark.parametrize(
    ("content", "words"),
    [("my notes", "line 1 is not a batch result"), ('{"version": 2}\n', "upgrade")],
)
def test_a_file_that_is_not_ours_is_left_alone(rig, content, words):
    rig.write(a="true")
    rig.output.mkdir()
    rig.results.write_text(content)
    with pytest.raises(InvalidRequest, match=words):
        rig.run()
    assert rig.results.read_text() == content


def test_a_second_batch_on_one_output_is_refused(rig):
    rig.write(a="true")
    with open_store(rig.output), pytest.raises(InvalidRequest, match="another batch"):
        rig.run()


def test_failed_rows_are_rerun_only_when_asked_and_are_kept(rig):
    rig.write(a="true", b="refuse")
    assert (rig.run(), rig.run()) == (1, 1)
    del rig.endpoint.replies["refuse"]
    rig.model += "&retries=9"
    assert rig.run("--retry-failed") == 0
    assert sorted(rig.endpoint.started) == ["refuse", "refuse", "true"]
    [old] = read_results(rig.output / "replaced.jsonl")
    assert read_trace(rig.output / old.trace)[-1].status == "error"


def test_a_change_is_noticed(rig, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("old")
    tasks = {"a": {"prompt": "true a", "files": {".": "data"}}, "b": "true b"}
    rig.write(**tasks)
    rig.run()
    before = rig.results.read_bytes()

    def refused(words, *more):
        with pytest.raises(InvalidRequest, match=words):
            rig.run(*more)
        assert rig.results.read_bytes() == before

    refused("run with openai:gpt-4o", "--model", rig.model.replace("gpt-4o", "other"))
    refused("other options", "--model", f"{rig.model}&temperature=1")
    refused("other options", "--max-steps", 5)
    refused("its target", "--on", "local")
    rig.write(a=tasks["a"])
    refused("'b' is no longer")
    rig.write(**tasks)
    (tmp_path / "data/file").write_text("new")
    refused("1 row out of date: 'a' has changed")

    rig.run("--changed", "keep")
    assert "mixed    1 row" in capsys.readouterr().out
    rig.run("--changed", "rerun")
    assert sorted(rig.endpoint.started) == ["true a", "true a", "true b"]


def test_tasks_may_be_added(rig):
    first = {"prompt": "true a", "target": rig.target}
    rig.target = "local"
    rig.write(a=first)
    rig.run()
    rig.write(b=first | {"prompt": "true b"}, a=first)
    assert (rig.run(), rig.endpoint.started) == (0, ["true a", "true b"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--model", "nobody:x"], "nobody"),
        (["--model", "openai:x"], "OPENAI_API_KEY"),
        (["--on", "nowhere:"], "nowhere"),
        (["--on", "local:/absent"], "cannot enter"),
        (["--on", "local:/proc"], "writable"),
        (["--on", "local?speed=1"], "no option"),
        (["-e", "IFS=x"], "IFS"),
        (["--timeout", "nan"], "timeout"),
        (["--max-cost", "1"], "custom endpoint"),
    ],
)
def test_what_would_fail_every_task_is_refused(rig, monkeypatch, arguments, words):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    rig.write(a="true", b="true")
    with pytest.raises(SandlineError, match=words):
        rig.run(*arguments)
    assert not rig.endpoint.started
    assert not rig.results.exists()


@pytest.mark.slow
def test_ctrl_c_leaves_no_row_for_the_task_that_it_stopped(rig, work):
    os.mkfifo(work / "signal")
    rig.write(a="true", b="echo $$ >../signal; exec sleep 99", c="true")
    with rig.start("-j", 1) as process:
        pid = int((work / "signal").read_text())
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    assert (process.returncode, list(rig.rows)) == (130, ["a"])
    assert said.splitlines()[1].startswith("sandline: stopped; 1 of 3 tasks")
    assert said.count("\n") == 2
    assert not os.path.exists(f"/proc/{pid}")


@pytest.mark.slow
@pytest.mark.parametrize("room", [500, 4000], ids=["in a trace", "in the results"])
def test_a_disk_without_room_stops_the_batch_and_loses_nothing(rig, room):
    rig.write_many(12)
    limit = resource.RLIMIT_FSIZE, (room, room)
    result = rig.finish("-q", preexec_fn=lambda: resource.setrlimit(*limit))
    assert (result.returncode, result.stderr.count("\n")) == (125, 1), result.stderr
    assert "File too large" in result.stderr
    assert bool(finished := rig.rows.keys()) == (room > 500)
    assert rig.run() == 0
    rig.assert_all_are_there(12)
    assert not finished & rig.started_again()


@pytest.mark.slow
def test_the_progress_bar_shows_ids_as_text(rig):
    rig.write(**{"[/bold]:smile:\x1b]0;x\a": "true"})
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    with open(ours, "rb", buffering=0) as terminal, rig.start(stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += terminal.read(4096)
        assert process.wait() == 0
    assert rb"[1/1] [/bold]:smile:\x1b]0;x\x07: completed" in shown
    assert b"0/1" in shown


@pytest.mark.slow
@counts(40, 200)
def test_tasks_in_namespaces_survive_sigkill(rig, count):
    need("bwrap")
    rig.target = "namespace:"
    rig.write_many(count)
    with rig.start(*PRICES) as process:
        wait_for_row(process, count // 2)
        process.kill()
    assert count // 2 <= len(finished := rig.rows.keys()) < count
    result = rig.finish(*PRICES)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    assert f"mean 0.75 over {count} scored tasks" in result.stdout
    rig.assert_all_are_there(count)
    assert not finished & rig.started_again()
