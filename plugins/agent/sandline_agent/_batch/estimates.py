"""The lines of a summary that estimate how good the model is, each with what it leaves out."""

import math
from collections import defaultdict
from statistics import fmean, stdev

from sandline_agent._batch.results import TaskResult
from sandline_agent._show import count


def estimates(rows: list[TaskResult], attempts: int) -> dict[str, str]:
    """The mean score and, with several attempts at each task, pass@k."""
    by_task: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        by_task[row.id] += [] if row.score is None else [row.score]
    tasks = list(by_task.values())
    # Attempts at one task are not independent, so the task is the unit of every estimate.
    if not (means := [fmean(scores) for scores in tasks if scores]):
        return {}
    scored = sum(map(len, tasks))
    covered = count(scored, "scored task")
    if attempts > 1:
        covered = f"{count(scored, 'scored attempt')} at {count(len(means), 'task')}"
    lines = {"score": f"mean {_estimate(means, covered, len(rows) - scored)}"}
    powers = {2**power for power in range(attempts.bit_length())}
    for k in sorted({*powers, attempts}) if attempts > 1 else []:
        chances = [_pass_at(k, scores) for scores in tasks if len(scores) >= k]
        lines[f"pass@{k}"] = (
            _estimate(chances, count(len(chances), "task"), len(tasks) - len(chances))
            if chances
            else f"unknown: no task has {k} scored attempts"
        )
    return lines


def _pass_at(k: int, scores: list[float]) -> float:
    """The chance that `k` of these attempts, drawn without replacement, include a pass."""
    misses = sum(score < 1 for score in scores)
    return 1 - math.comb(misses, k) / math.comb(len(scores), k)


def _estimate(values: list[float], covered: str, left_out: int) -> str:
    text = f"{fmean(values):.4g} over {covered}, {left_out:,} left out"
    if len(values) < 2:
        return f"{text}; a standard error needs two tasks"
    return f"{text}; standard error {stdev(values) / math.sqrt(len(values)):.4g}"
