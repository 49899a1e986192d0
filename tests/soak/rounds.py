"""The soak. Each round opens a sandbox, works it under faults, closes it and sees what is left.

The seed fixes each operation, its data and its fault, though not how they interleave. In half of
the rounds the link never breaks or `resume` is on, so there any loss that is reported is a failure.
"""

import asyncio
import os
import random
import shutil
import traceback
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

import sandline
from tests.soak import census, rough_operations
from tests.soak.operations import WEIGHTS, Trial

_ROUND_SIZE = 30
_AT_ONCE = 4
_SLOW_EVERY = 7
_SLOW_RATE = 125_000  # 1 Mbit/s
_LOSSES = (sandline.ConnectionLost, sandline.ConnectFailed)


@dataclass
class Soak:
    seed: int
    hang_seconds: float = 300
    tidy_seconds: float = 90
    """How long the far side may take to tidy up: over two leases."""
    resume_every: int = 4
    """One round in this many has `resume` on, and then every connection breaks."""
    outcomes: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)

    async def run(self, lanes, total):
        sizes = [min(_ROUND_SIZE, total - start) for start in range(0, total, _ROUND_SIZE)]

        async def follow(place, lane):
            for number, size in enumerate(sizes[place :: len(lanes)]):
                is_slow = (place + number) % _SLOW_EVERY == 0
                await _Round(self, lane, number, size, is_slow).play()

        before = census.held_by_client()
        with census.unhandled_errors() as unhandled:
            await asyncio.gather(*map(follow, range(len(lanes)), lanes))
            held = await census.remains(lambda: census.held_by_client() - before, self.tidy_seconds)
        self.failures += [f"seed {self.seed}: left behind: {each}" for each in [*held, *unhandled]]


class _Round:
    def __init__(self, soak, lane, number, size, is_slow):
        self._soak, self._lane, self._size = soak, lane, size
        self._name = f"seed {soak.seed}, lane {lane.name}, round {number}"
        self._folder = f"{lane.name}-{number}"
        self._places = [lane.home / self._folder, lane.small_disk[1] / self._folder]
        self._faults = {None: 76, "cancel": 20}
        self._link_may_break = False
        self._number = number
        self._trials = {}
        self._is_slow = is_slow
        self._weights = WEIGHTS | (rough_operations.WEIGHTS if lane.is_contained else {})
        self._tags = set()
        self._queue, self._slots = asyncio.Lock(), asyncio.Semaphore(_AT_ONCE)

    async def play(self):
        for place in self._places:
            place.mkdir()
        before = census.processes_of(self._lane.home)
        await self._judge("the sandbox", self._work(), self._soak.hang_seconds + 600)

        def leftovers():
            processes = census.processes_of(self._lane.home, self._tags).items() - before.items()
            return [*sorted(processes), *census.temporary_files(*self._places)]

        if left := await census.remains(leftovers, self._soak.tidy_seconds):
            self._fail("after closing", f"left behind: {left}")
        self._forget_children()
        self._check_invariants()
        for place in self._places:
            shutil.rmtree(place)

    async def _work(self):
        resumes = self._lane.can_resume and self._number % self._soak.resume_every == 0
        self._is_slow &= not resumes
        more = [self._begin_faults] if resumes else []
        async with self._lane.open(_SLOW_RATE if self._is_slow else None, *more) as opened:
            box, self._proxy = opened
            self._tags = census.tags_of(self._lane.home)
            self._is_slow &= bool(self._proxy)
            self._soak.faults["slow link"] += self._is_slow
            if self._proxy:
                self._faults["stall"] = 4
                self._link_may_break = self._number % 2 == 1 and not resumes
            if self._link_may_break:
                self._faults |= {"cut": 4, "cut midway": 4, "silence": 0.5}
            self._link_may_break |= self._is_slow and box.launcher == "sh"  # see docs/targets.md
            numbers = iter(range(self._size))

            async def take_turns():
                for number in numbers:
                    dice = random.Random(f"{self._name}, operation {number}")
                    [operation] = dice.choices(list(self._weights), list(self._weights.values()))
                    async with self._turn(operation):
                        await self._operate(box, number, operation, dice)

            await asyncio.gather(*(take_turns() for _ in range(_AT_ONCE)))
            if self._link_may_break:
                await self._recover(box)
            self._check_invariants()

    def _begin_faults(self, link):
        link.faults, link.dice = self._soak.faults, random.Random(self._name)

    async def _recover(self, box):
        """A fault may be pending or not yet noticed. After this cut, none is."""
        self._proxy.cut()
        for _ in range(3):
            with suppress(*_LOSSES):
                return await box.run("true", check=True)
        raise AssertionError("it does not reconnect")

    @asynccontextmanager
    async def _turn(self, operation):
        """A rough operation runs alone, since it would rightly make other commands fail."""
        is_rough = operation in rough_operations.WEIGHTS
        async with AsyncExitStack() as slots:
            async with self._queue:
                for _ in range(_AT_ONCE if is_rough else 1):
                    await slots.enter_async_context(self._slots)
            if is_rough:
                self._soak.faults[operation.__name__.replace("_", " ")] += 1
            if operation is rough_operations.kill_everything:
                self._check_invariants()
                self._forget_children()
            yield

    def _forget_children(self):
        for trial in self._trials.values():
            trial.leaves_a_child = False

    async def _operate(self, box, number, operation, dice):
        [fault] = dice.choices(list(self._faults), list(self._faults.values()))
        delay, amount = 0.001 * 500 ** dice.random(), dice.random()
        name = f"operation {number} ({operation.__name__}, {fault or 'no fault'})"
        directory, owner = self._places[0] / str(number), self._lane.home.stat().st_uid
        directory.mkdir()
        os.chown(directory, owner, owner)
        disk = tuple(root / self._folder / str(number) for root in self._lane.small_disk)
        trial = self._trials[name] = Trial(
            box, dice, directory, owner, disk, self._link_may_break, self._is_slow
        )

        async def attempt():
            task = asyncio.create_task(operation(trial))
            if fault and not (await asyncio.wait([task], timeout=delay))[0]:
                self._inject(fault, amount, task)
            await asyncio.wait([task])
            outcome = self._outcome(task, fault)
            for check in trial.invariants:
                check()
            if not self._link_may_break:  # so the call itself has tidied up
                left = census.temporary_files(directory, disk[1])
                left += [] if trial.leaves_a_child else census.processes_in(directory).items()
                assert not left, f"left behind on returning: {left}"
            self._soak.outcomes[outcome] += 1

        await self._judge(name, attempt(), self._soak.hang_seconds)

    def _inject(self, fault, amount, task):
        self._soak.faults[fault] += 1
        match fault:
            case "cancel":
                task.cancel()
                if amount < 0.3:  # again, while it tidies up
                    asyncio.get_running_loop().call_later(amount / 10, task.cancel)
            case "stall":
                self._proxy.stall(2 * amount)
            case "cut":
                self._proxy.cut()
            case "cut midway":
                self._proxy.cut_after(round(500_000**amount))
            case "silence":
                self._proxy.silence()

    def _outcome(self, task, fault):
        if task.cancelled():
            assert fault == "cancel", "it raised CancelledError, though nobody cancelled it"
            return "cancelled"
        if self._link_may_break and isinstance(task.exception(), _LOSSES):
            return type(task.exception()).__name__
        return task.result() or "done"

    async def _judge(self, name, work, limit):
        """Without waiting for a cancellation, which may hang too."""
        task = asyncio.create_task(work)
        await asyncio.wait([task], timeout=limit)
        if not task.done():
            self._fail(name, f"it hung for {limit:g} s")
            task.cancel()
        elif error := task.exception():
            self._fail(name, "".join(traceback.format_exception(error, limit=-3)))

    def _check_invariants(self):
        for name, trial in self._trials.items():
            for check in trial.invariants:
                try:
                    check()
                except AssertionError as error:
                    self._fail(name, f"later, {error}")

    def _fail(self, name, problem):
        if (failure := f"{self._name}, {name}: {problem}") not in self._soak.failures:
            self._soak.failures.append(failure)
            print(failure, flush=True)
