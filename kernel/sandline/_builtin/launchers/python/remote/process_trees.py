"""Which process belongs to which command, and killing them.

The launcher is a subreaper: a process whose parent exits becomes the launcher's child. So every
descendant of a command is found by walking down from the launcher's own children, and the cost does
not depend on what else runs on the machine. A child keeps its pid until the launcher reaps it.
"""

from __future__ import annotations

import os
import time

from .marks import Marks, adjustment
from .system import JOB_SUPERVISOR, Family, Status, raise_file_limit, send_signal, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .loop import Loop

_GRACE_SECONDS = 2
_GIVE_UP_SECONDS = 10
_POLL_SECONDS = 0.03
_FREEZING_ROUNDS = 8
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Tree:
    """A command's process and its descendants."""

    def __init__(self, number: int, oom_adjustment: int, on_change: Callable[[], None]) -> None:
        self.number = number
        self.oom_adjustment = oom_adjustment
        self.on_change = on_change
        """Called when the command exits, and when a kill is over."""
        self.start = int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_PER_SECOND)
        self.pid = 0
        self.status: int | None = None
        self.roots: set[int] = set()
        """The members that are children of the launcher."""
        self.kills = 0
        """How many kills are under way."""
        self.is_launcher = False
        """Set if the command is another sandbox's launcher, whose jobs must outlive it."""


class _Kill:
    def __init__(self, trees: list[Tree], done: Callable[[bool], None]) -> None:
        self.trees = trees
        self.done = done
        self.started: float | None = None


class ProcessTrees:
    """If `owns_all` is false, a child with no mark may be someone else's, and is left alone."""

    def __init__(self, loop: Loop, marks: Marks, owns_all: bool) -> None:
        self.marks = marks
        self.on_other_exit: Callable[[int, int], None] = lambda pid, status: None
        self._loop = loop
        self._owns_all = owns_all
        self._trees: dict[int, Tree] = {}
        self._owners: dict[int, Tree] = {}
        self._unmarked = Tree(0, 0, lambda: None)
        self._newest_when_seen: dict[int, int] = {}
        """For each unmarked child, the newest command at the time when it was first seen."""
        self._newest = 0
        self._kills: list[_Kill] = []
        self._jobs = Tree(-1, 0, lambda: None)
        """Their supervisors, which are never killed."""

        reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        loop.watch(reading, lambda: self._on_signal(reading))

    @property
    def is_empty(self) -> bool:
        return not self._trees and not (self._owns_all and self._unmarked.roots)

    def get(self, number: int) -> Tree | None:
        return self._trees.get(number)

    def left_by(self, tree: Tree) -> list[int]:
        """The launcher's children that a command may have left."""
        return [*tree.roots, *self._unmarked_since(tree)]

    def prepare(self, number: int, on_change: Callable[[], None]) -> Tree:
        """Make the tree of a command that is about to start."""
        choices = self.marks.adjustments
        taken = {tree.oom_adjustment for tree in self._trees.values()}
        free = [value for value in choices if value not in taken]
        return Tree(number, free[0] if free else choices[number % len(choices)], on_change)

    def add(self, tree: Tree, pid: int) -> None:
        tree.pid, self._newest = pid, tree.number
        self._trees[tree.number] = tree
        self._assign(pid, tree)

    def add_job(self, supervisor: int) -> None:
        self._assign(supervisor, self._jobs)

    def reap(self) -> None:
        """Collect the children that have exited."""
        bereaved, exited = [], []
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = child
                status = 128 + os.WTERMSIG(code) if os.WIFSIGNALED(code) else os.WEXITSTATUS(code)
                tree = self._owners.pop(pid, self._unmarked)
                tree.roots.discard(pid)
                self._newest_when_seen.pop(pid, None)
                bereaved.append(tree)
                if pid == tree.pid and tree.status is None:
                    tree.status = status
                    exited.append(tree)
                else:
                    self.on_other_exit(pid, status)
        except ChildProcessError:
            pass
        else:
            if bereaved:
                self._adopt()
        for tree in bereaved:
            if not tree.roots:
                self._trees.pop(tree.number, None)
        for tree in exited:
            tree.on_change()
        if bereaved and self._kills:
            self._loop.call_later(0, self._finish_kills)

    def kill(self, trees: list[Tree], done: Callable[[bool], None]) -> None:
        """Send TERM, and KILL after a grace period. Tell `done` whether every process is gone."""
        for tree in trees:
            tree.kills += 1
        self._kills.append(_Kill(trees, done))
        self._loop.call_later(0, self._continue_kills)

    def kill_all(self, done: Callable[[bool], None]) -> None:
        self.kill([*self._trees.values(), *[self._unmarked] * self._owns_all], done)

    def _on_signal(self, descriptor: int) -> None:
        os.read(descriptor, 4096)
        self.reap()

    def _assign(self, pid: int, tree: Tree) -> None:
        self._owners.get(pid, tree).roots.discard(pid)
        self._owners[pid] = tree
        tree.roots.add(pid)

    def _adopt(self) -> None:
        """Find the owners of the orphans that have become our children."""
        raise_file_limit()  # a command may have lowered it
        for pid in Family().children(os.getpid()):
            if pid not in self._owners:
                tree = self._trace(pid)
                is_job = tree.is_launcher and Status(pid).name == JOB_SUPERVISOR
                self._assign(pid, self._jobs if is_job else tree)
                if tree is self._unmarked:
                    self._newest_when_seen[pid] = self._newest

    def _trace(self, pid: int) -> Tree:
        status, number = Status(pid), self.marks.number_of(pid)
        earlier = [tree for tree in self._trees.values() if tree.start <= status.start + 1]
        candidates = (
            [tree for tree in earlier if Marks.shortened(tree.number) == number]
            or [tree for tree in earlier if tree.pid == status.session]
            or [
                tree
                for value in [adjustment(pid)]
                for tree in earlier
                if tree.oom_adjustment == value
            ]
        )
        if not candidates and len(earlier) == 1 and self._owns_all and not self._unmarked.roots:
            return earlier[0]
        return candidates[-1] if candidates else self._unmarked

    def _unmarked_since(self, tree: Tree) -> list[int]:
        """A process that has dropped every mark dies with any command that may have started it."""
        return [
            pid
            for pid in self._unmarked.roots
            if self._owns_all
            and self._newest_when_seen[pid] >= tree.number
            and Status(pid).start >= tree.start
        ]

    def _roots(self, kills: list[_Kill]) -> list[int]:
        self._adopt()
        trees = [tree for kill in kills for tree in kill.trees]
        for tree in trees:
            for pid in self._unmarked_since(tree) if tree.number in self._trees else []:
                self._assign(pid, tree)
        return [pid for tree in trees for pid in tree.roots]

    def _freeze(self, kills: list[_Kill]) -> list[int]:
        """Stop the processes until no new one appears, so that none is born after the signal."""
        stopped: dict[int, None] = {}
        has_jobs = any(tree.is_launcher for kill in kills for tree in kill.trees)
        for _ in range(_FREEZING_ROUNDS if kills else 0):
            count = len(stopped)
            for pid in Family().descend(self._roots(kills), spare_jobs=has_jobs):
                if pid not in stopped:
                    send_signal(pid, signal.SIGSTOP)
                    stopped[pid] = None
            if len(stopped) == count:
                break
        return list(stopped)

    def _continue_kills(self) -> None:
        now = time.monotonic()
        new = [kill for kill in self._kills if kill.started is None]
        overdue = [k for k in self._kills if k.started and now >= k.started + _GRACE_SECONDS]
        frozen = self._freeze(new)
        for number in (signal.SIGTERM, signal.SIGCONT):
            for pid in frozen:
                send_signal(pid, number)
        # These are stopped first too, or a reader could act on the EOF from its writer's death.
        for pid in self._freeze(overdue):
            send_signal(pid, signal.SIGKILL)
        for kill in new:
            kill.started = time.monotonic()
        self._finish_kills()
        if self._kills:
            self._loop.call_later(_POLL_SECONDS, self._continue_kills)

    def _finish_kills(self) -> None:
        if self._unmarked.roots:
            self._roots(self._kills)
        now = time.monotonic()
        for kill in [kill for kill in self._kills if kill.started]:
            all_gone = not any(tree.roots for tree in kill.trees)
            if all_gone or now >= (kill.started or now) + _GIVE_UP_SECONDS:
                self._kills.remove(kill)
                for tree in kill.trees:
                    tree.kills -= 1
                    tree.on_change()
                kill.done(all_gone)
