"""Pieces for plugins that add a command to `sandline`.

Register a `click.Command` in the entry-point group `sandline.commands`. A `SandlineError` that
it lets through becomes one line on stderr and exit status 125.
"""

from sandline.cli._options import OpenSandbox, env_option, read_prompt, sandbox_options
from sandline.cli._output import plain
from sandline.cli._runner import run_async

__all__ = ["OpenSandbox", "env_option", "plain", "read_prompt", "run_async", "sandbox_options"]
