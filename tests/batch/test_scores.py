"""A score is the agent's doing, or there is none."""

import json
import os
import re
from pathlib import Path

import pytest

import sandline
from sandline_agent import TaskResult, read_trace
from sandline_agent._batch.tasks import Task
from tests.batch.rig import PRICES
from tests.support.gemini import KEY
from tests.support.programs import need


def task(prompt, check, **more):
    return {"prompt": prompt, "check": check, **more}


def test_failures_have_no_score_and_limits_are_checked(rig, capsys):
    rig.endpoint.replies["garble"] = rig.endpoint.calls(shell='{"command": "tou')
    rig.write(
        right=task("touch made", "test -e made", metadata={"level": [1]}),
        wrong=task("true", "echo no >&2; exit 2"),
        steps=task("loop", "test -e made"),
        length=task("ramble", "false"),
        unchecked="true",
        refused=task("refuse", "false"),
        garbled=task("garble", "false"),
        down=task("true", "false", target="local:/absent"),
    )
    assert rig.run("--max-steps", 2) == 1
    assert rig.verdicts == {
        "right": ("completed", 1),
        "wrong": ("completed", 0),
        "steps": ("step_limit", 1),
        "length": ("output_limit", 0),
        "unchecked": ("completed", None),
        "refused": ("provider_error", None),
        "garbled": ("model_error", 0),
        "down": ("sandbox_error", None),
    }
    rows = rig.rows
    right = rows["right"]
    assert (right.stop_reason, right.tool_calls, right.usage.input_tokens) == ("done", 1, 2000)
    assert (right.metadata, rows["wrong"].check.stderr) == ({"level": [1]}, "no\n")
    assert all(read_trace(rig.output / row.trace)[-1].type == "end" for row in rows.values())
    summary = capsys.readouterr().out
    assert "mean 0.4 over 5 scored tasks, 3 left out" in summary
    assert "failed   1 provider_error, 1 sandbox_error; not scored" in summary


def test_a_check_without_a_verdict_gives_no_score(rig):
    rig.write(
        slow=task("true", "sleep 99", check_timeout=0.1),
        absent=task("true", "no-such-program"),
        killed=task("true", "kill -9 $$"),
        mistyped=task("true", "test 'a"),
        wordy=task("true", "echo 1; echo nan", score_from="stdout"),
        broken=task("true", "echo 1; false", score_from="stdout"),
        partial=task("true", "seq 99999; echo 0.25", score_from="stdout"),
    )
    assert rig.run() == 1
    verdicts = rig.verdicts
    assert verdicts.pop("partial") == ("completed", 0.25)
    assert set(verdicts.values()) == {("check_error", None)}


def test_a_provider_that_starves_a_run_gives_no_zero(rig):
    rig.endpoint.replies["uncounted"] = rig.endpoint.replies["loop"] | {"usage": None}
    rig.write(uncounted=task("uncounted", "false"), dear=task("loop", "true"))
    rig.run("--max-cost", 0.001, *PRICES)
    assert rig.verdicts == {"uncounted": ("provider_error", None), "dear": ("cost_limit", 1)}
    rig.write(silent=task("hang", "false"))
    rig.run("--timeout", 0.1, "--changed", "rerun")
    assert rig.verdicts == {"silent": ("provider_error", None)}


def test_what_the_agent_leaves_cannot_alter_the_check(rig, tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/run").write_text("exit 1\n")
    files = {"tests": "tests", "linked": {"text": "ours"}}
    plant = "ls >seen; mkdir tests; echo >tests/run; touch tests/extra; ln -s /dev/null linked"
    linger = "setsid sleep 99 & echo $! >pid"
    running = "grep -qs . /proc/$(cat pid)/cmdline"
    rig.write(
        planted=task(plant, "cat seen linked; ls tests; sh tests/run", check_files=files),
        ended=task(linger, running),
        kept=task(linger, running, keep_processes=True),
    )
    assert rig.run() == 0
    assert [rig.rows[name].score for name in ("planted", "ended", "kept")] == [0, 0, 1]
    assert rig.rows["planted"].check.stdout == "seen\noursrun\n"


def test_tasks_on_one_target_have_a_directory_each(rig, work):
    rig.endpoint.replies["write"] = rig.endpoint.calls(write_file={"path": "f", "content": "x"})
    alone = task("write", 'test "$(ls)" = f && touch g')
    rig.write(a=alone, b=alone, c=alone | {"target": rig.target})
    rig.run("-j", 1, "--max-steps", 1)
    assert [row.score for row in rig.rows.values()] == [1, 1, 1]
    assert set(os.listdir(work)) == {row.directory for row in rig.rows.values()}


def test_a_prepared_directory_serves_one_attempt(rig, tmp_path):
    for name in ("prepared", "empty"):
        (tmp_path / name).mkdir()
    (tmp_path / "prepared/source").touch()
    prepared = task("refuse", "test -e source", target=f"local:{tmp_path}/prepared")
    empty = task("echo >>log", "test $(wc -l <log) = 1", target=f"local:{tmp_path}/empty")
    rig.write(prepared=prepared, empty=empty)
    rig.run()
    rig.write(prepared=prepared | {"prompt": "true"}, empty=empty)
    assert rig.run("--retry-failed") == 0  # since nothing was done there
    assert {(row.score, row.directory) for row in rig.rows.values()} == {(1, ".")}
    rig.output = tmp_path / "second"
    rig.run("-o", rig.output)
    assert rig.verdicts == {"prepared": ("sandbox_error", None), "empty": ("completed", 1)}
    assert "restore" in rig.rows["prepared"].error


@pytest.mark.slow
def test_a_cut_changes_no_score(rig, server, proxy):
    rig.target = server.target(port=proxy.port)
    os.mkfifo(fifo := server.home() / "batch-pause")
    fifo.chmod(0o666)
    rig.write(cut=task(f"echo >{fifo}; read _ <{fifo}; : >done", "test -e done"))
    with rig.start() as process:
        fifo.read_text()
        proxy.cut()
        fifo.write_text("\n")
        process.communicate()
    fifo.unlink()
    assert rig.verdicts == {"cut": ("completed", 1)}


@pytest.mark.slow
def test_a_lost_sandbox_gives_no_zero(rig, server, proxy):
    rig.target = server.target(port=proxy.port) + "&resume=0"
    fifo = server.home() / "batch-signal"
    os.mkfifo(fifo)
    fifo.chmod(0o666)
    wait = f"echo >{fifo}; sleep 99"
    rig.write(agent=task(wait, "false"), check=task("true", wait), fine=task("true", "true"))
    with rig.start("-j", 1) as process:
        for _ in range(2):
            fifo.read_text()
            proxy.cut()
        process.communicate()
    fifo.unlink()
    lost = "sandbox_error", None
    assert rig.verdicts == {"agent": lost, "check": lost, "fine": ("completed", 1)}


def test_a_custom_endpoint_has_the_callers_prices_or_none(rig, capsys):
    rig.write(a="true")
    rig.run()
    assert json.loads(rig.results.read_text())["cost"] is None  # though it is named gpt-4o
    assert "is a custom endpoint" in capsys.readouterr().out
    rig.run(*PRICES, "--changed", "rerun")
    assert json.loads(rig.results.read_text())["cost"] == {"usd": 0.006, "source": "caller"}
    assert "$0.006000 (caller) for 1 task" in capsys.readouterr().out


def test_any_id_is_safe_and_no_key_is_written(rig, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    ids = ["a/b", "a-b", "A/B", "..", "é" * 999, "[red]\x1b[2J\n\u2028\0"]
    check = f'echo {KEY}; test -z "$OPENAI_API_KEY"'
    rig.write(**dict.fromkeys(ids, task("true", check)))
    rig.run()
    assert rig.verdicts == dict.fromkeys(ids, ("completed", 1))
    assert len({path.name.lower() for path in (rig.output / "traces").iterdir()}) == len(ids)
    assert not any(KEY in path.read_text() for path in rig.output.rglob("*.jsonl"))
    assert r"[red]\x1b[2J\n" in capsys.readouterr().err


def test_the_manuals_examples_run(rig, monkeypatch, capsys):
    need("bwrap")
    page = (Path(__file__).parents[2] / "docs/batch.md").read_text()
    examples = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.M | re.S))
    rig.file.write_text(examples["jsonl"])
    greet = json.loads(examples["jsonl"].split("\n")[0])["prompt"]
    rig.endpoint.replies[greet] = rig.endpoint.calls(shell={"command": "echo hello >out"})
    assert rig.run("--on", "namespace:", "--max-steps", 1, "-j", 1) == 0
    assert {row.directory for row in rig.rows.values()} == {"."}
    monkeypatch.chdir(rig.file.parent)
    exec(examples["python"])
    assert capsys.readouterr().out.endswith("greet 1.0\nsum 0.0\n")
    assert all(f"`{name}`" in page for name in Task.model_fields | TaskResult.model_fields)


def test_an_agent_cannot_dodge_its_check_by_spoiling_its_directory(rig, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "expected").write_text("the user's own")
    files = {"check_files": {"tests/expected": {"text": "42"}}}
    check = "cmp -s tests/expected answer || exit 1"
    rig.write(
        gone=task('rm -r "$PWD"', check, **files),
        bare=task('rm -r "$PWD"', "test -e answer"),
        blocked=task("touch tests", check, **files),
        locked=task("mkdir -p tests/expected/x; chmod 0 tests/expected tests .", check, **files),
        linked=task(f"ln -s {outside} tests", check, **files),
    )
    assert rig.run() == 0
    assert set(rig.verdicts.values()) == {("completed", 0)}
    assert (outside / "expected").read_text() == "the user's own"


def test_check_files_that_are_already_in_their_place_survive(rig):
    (source := rig.file.parent / "tests").mkdir()
    (source / "expected").write_text("42")
    target = f"local:{rig.file.parent}"
    rig.write(a=task("true", "test -s tests/*", check_files={"tests": "tests"}, target=target))
    rig.run()
    assert (rig.verdicts, (source / "expected").read_text()) == ({"a": ("completed", 1)}, "42")


@pytest.mark.parametrize(
    ("during", "error", "status"),
    [
        ("its-work", sandline.IntegrityError("a gap"), "sandbox_error"),
        ("its-check", TimeoutError(), "worker_error"),
    ],
)
def test_a_fault_of_the_transport_is_not_the_agents(rig, monkeypatch, during, error, status):
    run = sandline.Sandbox.run

    async def faulty(self, command, **more):
        if during in str(command):
            raise error
        return await run(self, command, **more)

    monkeypatch.setattr(sandline.Sandbox, "run", faulty)
    rig.write(a=task("true its-work", "false its-check"), b=task("true", "true"))
    assert rig.run() == 1
    assert rig.verdicts == {"a": (status, None), "b": ("completed", 1)}
