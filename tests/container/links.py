"""Breaking the connection to a container, by killing or stopping the engine's `exec` command."""

import os
import shlex
import signal
import time
from contextlib import suppress
from pathlib import Path

from sandline_contract import LinkControl

_WRAPPER = """
directory=${0%/*}
case " $* " in *" exec --interactive "*)
    [ "$(date +%s%N)" -ge "$(cat "$directory/down-until")" ] || exit 1
    export BREAKABLE=$directory
esac
exec "$@"
"""


class ExecKiller(LinkControl):
    def __init__(self, engine, directory):
        (wrapper := directory / "engine.sh").write_text(_WRAPPER)
        self.options = {"engine": shlex.join(["sh", str(wrapper), *engine.command])}
        self._directory = directory
        self.cut_for(0)

    def cut(self):
        self._signal(signal.SIGKILL)

    def cut_for(self, seconds):
        (new := self._directory / "new").write_text(str(time.time_ns() + int(seconds * 1e9)))
        new.replace(self._directory / "down-until")
        if seconds:
            self.cut()

    def silence(self):
        self._signal(signal.SIGSTOP)

    def _signal(self, number):
        """Only the wrapper sets that variable. Podman's conmon is on the container's side."""
        mark = f"\0BREAKABLE={self._directory}\0".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_ours = mark in b"\0" + (process / "environ").read_bytes()
                if is_ours and b"\0exec\0--interactive\0" in (process / "cmdline").read_bytes():
                    os.kill(int(process.name), number)
