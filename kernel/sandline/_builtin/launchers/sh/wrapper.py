"""The programs that run between a worker and its command. This module does no I/O.

A shell cannot reset a signal that it started with ignored, and most shells drop variables with
names such as `app.mode`. GNU env 8.31 can repair both, so it is added where that is needed.
"""

import re
from collections.abc import Mapping

from sandline._core.requests import SpawnRequest
from sandline._core.tasks import logger

_ORDINARY = (1 << 64) - 1 - (3 << 31)
"""Every signal but the two that libc keeps for itself."""


class Wrapper:
    """Built from the records that supervisor.sh sends as it starts."""

    def __init__(self) -> None:
        self.setsid = "setsid"
        self._env: str | None = None
        self._signals_are_default = True
        self._dropped: dict[str, str] = {}

    def learn(self, record: str) -> None:
        verb, _, rest = record.partition(" ")
        if verb == "setsid":
            self.setsid = rest
        elif verb == "env":
            self._env = rest
        elif verb == "status":
            masks = re.findall(r"Sig(?:Blk|Ign):\s*([0-9a-f]{16})", rest)
            self._signals_are_default = not any(int(mask, 16) & _ORDINARY for mask in masks)
        elif found := re.fullmatch(r"/proc/\d+/environ:([^=]+)=(.*)", record, re.DOTALL):
            self._dropped[found[1]] = found[2]
            if not self._env:
                logger.warning("without GNU env, commands may not inherit %r", found[1])

    def wrap(self, request: SpawnRequest) -> tuple[Mapping[str, str], tuple[str, ...]]:
        """Return the variables and the arguments that run the request."""
        argv = request.argv if request.terminal else (self.setsid, "--", *request.argv)
        needs_env = self._dropped or not self._signals_are_default
        if not (needs_env and self._env) or "=" in argv[0]:  # env would take that for a variable
            return request.env, argv
        # env expands these itself, so their values are on no command line.
        carriers = {f"sl_carried_{n}": "=".join(v) for n, v in enumerate(self._dropped.items())}
        words = [*(f"-u {name}" for name in carriers), "--", *(f"${{{n}}}" for n in carriers)]
        prefix = (self._env, "--default-signal", "-S", " ".join(words))
        return {**request.env, **carriers}, (*prefix, *argv)
