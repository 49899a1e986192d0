"""Decides which tasks need to run, and runs them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sandline import InvalidRequest, SandlineError
from sandline.plugin import Target, together
from sandline_agent._batch.results import TaskResult, key_of, with_version
from sandline_agent._batch.settings import Settings
from sandline_agent._batch.store import Store
from sandline_agent._batch.tasks import Task
from sandline_agent._batch.worker import CONFIGURATION_ERRORS, Executor
from sandline_agent._show import count

Changed = Literal["refuse", "rerun", "keep"]
Attempt = tuple[Task, int]


@dataclass(frozen=True)
class Batch:
    tasks: list[Task]
    default_target: str | None
    task_digests: dict[str, str]
    settings_digest: str
    executor: Executor
    store: Store
    settings: Settings

    @property
    def attempts(self) -> list[Attempt]:
        """Round by round, so that a batch which stops early has covered its tasks evenly."""
        return [(task, n) for n in range(1, self.settings.attempts + 1) for task in self.tasks]

    @property
    def rows(self) -> list[TaskResult]:
        """The rows of those of `attempts` that have finished."""
        stored = self.store.rows
        return [stored[task.id, n] for task, n in self.attempts if (task.id, n) in stored]

    def change_in(self, row: TaskResult) -> str | None:
        """Return why this row is out of date, or None if it is current."""
        if row.id not in self.task_digests:
            return "is no longer in the task file"
        if row.model != self.executor.model:
            return f"was run with {row.model}"
        if row.settings_digest != self.settings_digest:
            return "was run with other options or another endpoint"
        if row.task_digest != self.task_digests[row.id]:
            return "has changed, or its target or its files have"
        if row.status == "model_error" and self.settings.model_errors == "skip":
            return "is a model error that was scored"
        return None

    async def prepare(self, retry_failed: bool, changed: Changed) -> list[Attempt]:
        """Return the attempts that need to run. If this raises, no row has been moved."""
        rows = {
            k: row for k, row in self.store.rows.items() if row.attempt <= self.settings.attempts
        }
        replacing = [key for key, row in rows.items() if retry_failed and row.failed]
        stale = [r for r in rows.values() if self.change_in(r) and not (retry_failed and r.failed)]
        if stale and changed == "refuse":
            raise InvalidRequest(
                f"{self.store.path} has {count(len(stale), 'row')} out of date: "
                f"{stale[0].id!r:.100} {self.change_in(stale[0])}; choose another --output, or "
                "add --changed rerun or --changed keep"
            )
        if changed == "rerun":
            replacing += map(key_of, stale)
        finished = rows.keys() - replacing
        pending = [(task, n) for task, n in self.attempts if (task.id, n) not in finished]
        await self._probe([task for task, _ in pending])
        self.store.begin(replacing)
        return pending

    async def _probe(self, tasks: list[Task]) -> None:
        """Try one target of each kind, since there may be thousands and each may cost money."""
        samples: dict[tuple[object, ...], Task] = {}
        for task in tasks:
            place, options = Target.parse(task.target)
            kind = task.target == self.default_target, place.scheme, *options
            samples.setdefault((*kind, self.settings.attempts > 1 and task.in_place), task)
        only_one = len({task.target for task in self.tasks}) == 1
        for first in samples.values():
            try:
                await self.executor.probe(first)
            except SandlineError as error:
                # A sandbox that is down should fail only its own tasks. Stop the batch only for a
                # configuration error, or if this is the default or only target.
                if (
                    isinstance(error, CONFIGURATION_ERRORS)
                    or only_one
                    or first.target == self.default_target
                ):
                    raise InvalidRequest(
                        f"the task {first.id!r:.100} cannot run: {error}"
                    ) from None

    async def run(
        self, attempts: list[Attempt], concurrency: int, on_row: Callable[[TaskResult], object]
    ) -> None:
        waiting = iter(attempts)

        async def run_waiting_tasks() -> None:
            for task, number in waiting:
                row = with_version(await self._attempt(task, number))
                self.store.add(row)
                on_row(row)

        await together(*(run_waiting_tasks() for _ in range(min(concurrency, len(attempts)))))

    async def _attempt(self, task: Task, number: int) -> TaskResult:
        trace = self.store.new_trace(task.id)
        return TaskResult(
            **await self.executor.attempt(task, self.store.directory / trace),
            id=task.id,
            attempt=number,
            model=self.executor.model,
            endpoint=self.executor.endpoint,
            trace=trace,
            metadata=task.metadata,
            task_digest=self.task_digests[task.id],
            settings_digest=self.settings_digest,
        )
