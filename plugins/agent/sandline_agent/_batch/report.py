"""A batch's progress and its summary."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from sandline.cli import plain
from sandline_agent._batch.estimates import estimates
from sandline_agent._batch.results import TaskResult, is_the_models_fault
from sandline_agent._prices import why_unpriced
from sandline_agent._show import count


@contextmanager
def progress(done: int, total: int, quiet: bool) -> Iterator[Callable[[TaskResult], None]]:
    """Print a line per task, plus a progress bar on a terminal. `quiet` prints only failures."""
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    hidden = quiet or not sys.stderr.isatty()
    screen = console.Console(stderr=True)
    with progress.Progress(*columns, console=screen, transient=True, disable=hidden) as bar:
        counter = bar.add_task("", total=total, completed=done)

        def show(row: TaskResult) -> None:
            bar.advance(counter)
            line = f"[{bar.tasks[0].completed:.0f}/{total}] {_describe(row)}"
            if not hidden:
                screen.out(line, highlight=False)
            elif row.failed or not quiet:
                click.echo(line, err=True)

        yield show


def _describe(row: TaskResult) -> str:
    score = "" if row.score is None else f", score {row.score:g}"
    why = f": {row.error}" if row.failed else ""
    attempt = f", attempt {row.attempt}" if row.attempt > 1 else ""
    return plain(f"{row.id:.200}{attempt}: {row.status}{score}{why:.500}").replace("\n", "\\n")


def summary(rows: list[TaskResult], attempts: int, out_of_date: int = 0, unused: int = 0) -> str:
    ended, failed = [row for row in rows if not row.failed], [row for row in rows if row.failed]
    unchecked = sum(row.score is None for row in ended)
    skipped = sum(
        row.status == "provider_error" and is_the_models_fault(row.stop_reason, row.finish_reason)
        for row in failed
    )
    noun, each = ("attempt", f", with {attempts:,} attempts each") if attempts > 1 else ("task", "")
    lines = {
        "tasks": f"{len(rows) // attempts:,}{each}",
        "ran": ended and _statuses(ended),
        "failed": failed and f"{_statuses(failed)}; not scored, and --retry-failed reruns them",
        "skipped": skipped and f"{skipped:,} of those are the model's own failures",
        "no check": unchecked and f"{unchecked:,}",
        **estimates(rows, attempts),
        "tokens": _tokens(rows, noun),
        "cost": _cost(rows, noun),
        "mixed": out_of_date and f"{count(out_of_date, 'row')} from other tasks or settings",
        "unused": unused and f"{count(unused, 'row')} of attempts past -n {attempts}",
    }
    return "\n".join(f"{name:8} {plain(str(text))}" for name, text in lines.items() if text)


def _statuses(rows: list[TaskResult]) -> str:
    statuses = Counter(row.status for row in rows).most_common()
    return ", ".join(f"{number:,} {status}" for status, number in statuses)


def _has_counts(row: TaskResult) -> bool:
    return row.usage.input_tokens is not None and row.usage.output_tokens is not None


def _tokens(rows: list[TaskResult], noun: str) -> str | None:
    counted = [row.usage for row in rows if _has_counts(row)]
    read = sum(usage.input_tokens or 0 for usage in counted)
    written = sum(usage.output_tokens or 0 for usage in counted)
    return f"{read:,} in and {written:,} out, for {count(len(counted), noun)}" if counted else None


def _cost(rows: list[TaskResult], noun: str) -> str:
    parts = []
    if known := [row.cost for row in rows if row.cost]:
        sources = " and ".join(sorted({cost.source for cost in known}))
        total = sum(cost.usd for cost in known)
        parts.append(f"${total:.6f} ({sources}) for {count(len(known), noun)}")
    reasons = Counter(_why_unknown(row) for row in rows if not row.cost)
    parts += [f"unknown for {count(n, noun)}: {why}" for why, n in reasons.most_common()]
    return f"\n{'':9}".join(parts)


def _why_unknown(row: TaskResult) -> str:
    if _has_counts(row):
        return f"{why_unpriced(row.model, row.endpoint)}; give --prices"
    return "a request has no token counts" if row.steps else "no reply was recorded"
