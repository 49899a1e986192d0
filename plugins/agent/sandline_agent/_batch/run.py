"""Decides which tasks need to run, and runs them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sandline import InvalidRequest, SandlineError
from sandline.plugin import Target, together
from sandline_agent._batch.results import TaskResult
from sandline_agent._batch.store import Store
from sandline_agent._batch.tasks import Task
from sandline_agent._batch.worker import CONFIGURATION_ERRORS, Executor
from sandline_agent._show import count

Changed = Literal["refuse", "rerun", "keep"]


@dataclass(frozen=True)
class Batch:
    tasks: list[Task]
    default_target: str | None
    task_digests: dict[str, str]
    settings_digest: str
    executor: Executor
    store: Store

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
        return None

    async def prepare(self, retry_failed: bool, changed: Changed) -> list[Task]:
        """Return the tasks that need to run. If this raises, no row has been moved."""
        rows = self.store.rows
        replacing = [row.id for row in rows.values() if retry_failed and row.failed]
        stale = [r for r in rows.values() if self.change_in(r) and not (retry_failed and r.failed)]
        if stale and changed == "refuse":
            raise InvalidRequest(
                f"{self.store.path} has {count(len(stale), 'row')} out of date: "
                f"{stale[0].id!r:.100} {self.change_in(stale[0])}; choose another --output, or "
                "add --changed rerun or --changed keep"
            )
        if changed == "rerun":
            replacing += [row.id for row in stale]
        finished = rows.keys() - replacing
        pending = [task for task in self.tasks if task.id not in finished]
        await self._probe(pending)
        self.store.begin(replacing)
        return pending

    async def _probe(self, tasks: list[Task]) -> None:
        """Try one target of each kind, since there may be thousands and each may cost money."""
        samples: dict[tuple[object, ...], Task] = {}
        for task in tasks:
            place, options = Target.parse(task.target)
            samples.setdefault((task.target == self.default_target, place.scheme, *options), task)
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
        self, tasks: list[Task], concurrency: int, on_row: Callable[[TaskResult], object]
    ) -> None:
        waiting = iter(tasks)

        async def run_waiting_tasks() -> None:
            for task in waiting:
                row = await self._attempt(task)
                self.store.add(row)
                on_row(row)

        await together(*(run_waiting_tasks() for _ in range(min(concurrency, len(tasks)))))

    async def _attempt(self, task: Task) -> TaskResult:
        trace = self.store.new_trace(task.id)
        return TaskResult(
            **await self.executor.attempt(task, self.store.directory / trace),
            id=task.id,
            model=self.executor.model,
            endpoint=self.executor.endpoint,
            trace=trace,
            metadata=task.metadata,
            task_digest=self.task_digests[task.id],
            settings_digest=self.settings_digest,
        )
