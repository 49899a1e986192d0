"""Inspect's own tools, such as bash_session, on a machine that samples share.

Inspect installs them at one fixed path on first use, and starts a server for them.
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
        # A server for each sample, or all would use the first one's, which ends with it.
        return {"INSPECT_SANDBOX_TOOLS_DIR": for_tools(self._directory)} if is_tool else {}

    def _install_under(self, lock: anyio.Lock) -> None:
        """With a lock each, samples would unpack over the program that another is starting.

        Inspect takes the lock from the proxy that it puts around a sandbox, and always runs a
        command through that proxy before the sample's solver starts.
        """
        with suppress(ProcessLookupError, TypeError):  # no sample, or another provider's
            proxy = sandbox()
            if proxy.as_type(type(self._environment)) is self._environment:
                proxy._inject_lock = lock
