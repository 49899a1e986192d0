"""Timing contenders in turns, so that all of them meet the same machine."""

import statistics
import time
from dataclasses import dataclass, field


def expect(expected):
    def check(outcome):
        assert outcome == expected

    return check


@dataclass
class Row:
    work: str
    goal: float | None = None
    """The most that the ratio should be."""
    seconds: dict[str, float] = field(default_factory=dict)
    """Each contender's median, ours under "sandline"."""
    against: str | None = None
    """The peer that counts. By default it is the fastest."""

    def __str__(self):
        times = ", ".join(f"{name} {value * 1000:.1f} ms" for name, value in self.seconds.items())
        verdict = "" if self.goal is None or self.ratio <= self.goal else f" (MISSES {self.goal})"
        return f"{self.work}: {self.ratio:.3f}{verdict}; {times}"

    @property
    def peer(self):
        peers = (name for name in self.seconds if name != "sandline")
        return self.against or min(peers, key=self.seconds.get)

    @property
    def ratio(self):
        return self.seconds["sandline"] / self.seconds[self.peer]

    async def race(self, contenders, rounds, warm_up=1, calls=1, between=None):
        """A turn is `calls` in a row, so that what one leaves to the background slows the next.

        `between` runs untimed after each call, to check the work or to reset for the next.
        """
        times = {name: [] for name in contenders}
        for round_number in range(-warm_up, rounds):
            for name, work in contenders.items():
                for _ in range(calls):
                    started = time.perf_counter()
                    outcome = await work()
                    if round_number >= 0:
                        times[name].append(time.perf_counter() - started)
                    if between:
                        between(outcome)
        self.seconds = {name: statistics.median(values) for name, values in times.items()}
        return self
