"""Makes Inspect's own tools, such as bash_session, work on a machine that samples share.

On first use, Inspect installs the tools' program at one fixed path, and starts a server for them.
"""

from contextlib import suppress

import anyio
from inspect_ai.util import SandboxEnvironment, sandbox

from sandline_inspect._directories import for_tools

_PROGRAM = "/inspect-sandbox-tools"
_INSTALLING = anyio.Lock()


class SharedTools:
    def __init__(self, environment: SandboxEnvironment, directory: str) -> None:
        self._environment = environment
        self._directory = directory
        self._installed = False

    def prepare(self, cmd: list[str]) -> dict[str, str]:
        """Called before each command. Returns the variables to add to it."""
        is_tool = bool(cmd) and cmd[0].endswith(_PROGRAM)
        if not self._installed:
            self._installed = is_tool
            self._install_under(self._environment._inject_lock if is_tool else _INSTALLING)
        # Give each sample its own server. Otherwise all samples would use the first sample's
        # server, which is killed when that sample finishes.
        return {"INSPECT_SANDBOX_TOOLS_DIR": for_tools(self._directory)} if is_tool else {}

    def _install_under(self, lock: anyio.Lock) -> None:
        """Make Inspect hold `lock` while it installs its tools for this sample.

        By default each sample has its own lock, so one sample could overwrite the program while
        another is starting it. Inspect reads the lock from the proxy that it wraps around a
        sandbox. It always runs a command through that proxy before the sample's solver starts,
        which lets us replace the lock in time.
        """
        with suppress(ProcessLookupError, TypeError):  # no sample, or another provider's sandbox
            proxy = sandbox()
            if proxy.as_type(type(self._environment)) is self._environment:
                proxy._inject_lock = lock
