"""Runs a command, and reports it as deepagents expects: one text and a status."""

from deepagents.backends.protocol import ExecuteResponse

import sandline

MAX_OUTPUT = 4 << 20  # room for deepagents' largest page of a file, escaped as JSON
_TIMED_OUT = 124
# The outer shell redirects, so that even a syntax error in the command arrives in order.
_MERGED = ["/bin/sh", "-c", 'exec /bin/sh -c "$0" 2>&1']


async def execute(box: sandline.Sandbox, command: str, timeout: float | None) -> ExecuteResponse:
    try:
        result = await box.run(
            [*_MERGED, command], timeout=timeout, max_output=MAX_OUTPUT, overflow="truncate"
        )
        status, note = result.returncode, ""
    except sandline.CommandTimeout as error:
        result, status = error.result, _TIMED_OUT
        note = f"\n[The command timed out after {timeout:g} s, and was killed]"
    output = result.stdout
    if result.stdout_dropped:
        middle = len(output) // 2
        gap = b"\n[%d bytes left out]\n" % result.stdout_dropped
        output = output[:middle] + gap + output[middle:]
    text = (result.stderr + output).decode(errors="replace")
    return ExecuteResponse(text + note, status, truncated=bool(result.stdout_dropped))
