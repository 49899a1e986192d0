"""A model's own failures, several attempts at a task, and what the summary makes of them."""

import pytest

from sandline import AgentStep, InvalidRequest, ModelClient, Usage
from sandline_agent import read_results, read_trace
from sandline_agent._batch import report
from sandline_agent._batch.results import TaskResult


@pytest.fixture
def faults(rig):
    model = rig.endpoint
    model.replies |= {
        "garble": model.calls(shell='{"command": "tou'),
        "nothing": model.says(""),
        "decline": model.says(None, refusal="I will not"),
    }
    tasks = {name: {"prompt": name, "check": "false"} for name in ("garble", "nothing", "decline")}
    rig.write(right={"prompt": "true", "check": "true"}, **tasks)
    return list(tasks)


def test_A4_a_models_own_failure_is_scored(rig, faults, capsys):
    assert rig.run() == 0
    assert rig.verdicts == {"right": ("completed", 1)} | dict.fromkeys(faults, ("model_error", 0))
    assert "mean 0.25 over 4 scored tasks, 0 left out" in capsys.readouterr().out
    for row in rig.rows.values():
        assert read_trace(rig.output / row.trace)[-1].score == row.score
        assert row.version == (1 if row.id == "right" else 2)
    with pytest.raises(InvalidRequest, match="3 rows out of date"):
        rig.run("--model-errors=skip")


def test_A4_an_overflow_is_scored_and_a_filter_is_not(rig, monkeypatch):
    async def step(self, messages, tools=()):
        reason, _, finish = messages[0].text.partition(" ")
        return AgentStep(stop_reason=reason, finish_reason=finish or None, error="why")

    monkeypatch.setattr(ModelClient, "step", step)
    own = ["context_overflow", "blocked refusal"]
    others = ["blocked content_filter", "blocked SAFETY", "error"]
    rig.write(**{name: {"prompt": name, "check": "true"} for name in own + others})
    assert rig.run() == 1
    scored = dict.fromkeys(own, ("model_error", 1))
    assert rig.verdicts == scored | dict.fromkeys(others, ("provider_error", None))


def test_skipped_model_errors_are_counted_as_left_out(rig, faults, capsys):
    assert rig.run("--model-errors=skip") == 1
    assert {rig.verdicts[name] for name in faults} == {("provider_error", None)}
    assert "mean 1 over 1 scored task, 3 left out" in capsys.readouterr().out
    assert rig.run() == 1
    assert "3 of those are the model's own failures" in capsys.readouterr().out


def test_attempts_are_added_and_resumed_one_by_one(rig, capsys):
    rig.write(a={"prompt": "echo >>log", "check": "test $(wc -l <log) = 1"}, b="refuse")
    rig.run()
    first = rig.results.read_bytes()
    rig.run("-n", 3)
    assert "pass@3   1 over 1 task, 1 left out" in capsys.readouterr().out
    assert rig.results.read_bytes().startswith(first)
    rows = read_results(rig.output)
    assert sorted((r.id, r.attempt) for r in rows) == [(i, n) for i in "ab" for n in (1, 2, 3)]
    assert len({row.trace for row in rows}) == len(rig.endpoint.started) == 6
    assert all(row.version == min(row.attempt, 2) for row in rows)
    rig.run("-n", 2, "--retry-failed")
    assert (len(rig.endpoint.started), len(read_results(rig.output))) == (8, 6)
    assert "2 rows of attempts past -n 2" in capsys.readouterr().out


def test_attempts_cannot_share_a_prepared_directory(rig, tmp_path):
    rig.write(a="true", b={"prompt": "true", "in_place": True})
    with pytest.raises(InvalidRequest, match=r"'b' cannot run.*in_place"):
        rig.run("-n", 2)
    assert rig.endpoint.started == []


def test_each_task_has_the_same_weight_in_the_summary():
    scores = {"a": [1, 0, 0, 0], "b": [1, 1, 0.5, None], "c": [0] * 4, "d": [None] * 4}
    same = {"seconds": 1, "model": "m", "trace": "t", "task_digest": "", "settings_digest": ""}
    rows = [
        TaskResult(id=name, score=s, status="check_error" if s is None else "completed", **same)
        for name, attempts in scores.items()
        for s in attempts
    ]
    assert report.summary(rows, attempts=4).splitlines()[3:7] == [
        "score    mean 0.3611 over 11 scored attempts at 3 tasks, 5 left out; "
        "standard error 0.2469",
        "pass@1   0.3056 over 3 tasks, 1 left out; standard error 0.1944",
        "pass@2   0.5 over 3 tasks, 1 left out; standard error 0.2887",
        "pass@4   0.5 over 2 tasks, 2 left out; standard error 0.5",
    ]


@pytest.mark.parametrize(
    ("model", "words"), [("openai:gpt-5", "service tier"), ("openai:x", "no price for openai:x")]
)
def test_the_summary_says_which_price_is_missing(model, words):
    same = {"id": "a", "seconds": 1, "trace": "t", "task_digest": "", "settings_digest": ""}
    usage = Usage(input_tokens=1, output_tokens=1)
    row = TaskResult(status="completed", model=model, usage=usage, **same)
    assert words in report.summary([row], attempts=1)
