"""For tests of agent frameworks: their examples in docs/adapters.md, and a link that breaks."""

import os
import re
import threading
from contextlib import contextmanager
from pathlib import Path

_PAGE = Path(__file__).parents[2] / "docs/adapters.md"


def run_example(heading, target, **names):
    """Run the section's example on `target` in place of its image, and return its variables."""
    section = _PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    [code] = re.findall(r"^```python\n(.*?)^```", section, re.M | re.S)
    code, count = re.subn(r'"docker:\?image=.*?"', lambda _: repr(target), code)
    assert count == 1
    names["__name__"] = "example"
    exec(code, names)
    return names


@contextmanager
def cut_during_a_command(server, proxy):
    """Yield a command that does not end. Once it has started, the proxy cuts the link."""
    os.mkfifo(started := server.directory / "started")
    started.chmod(0o666)

    def cut():
        started.read_bytes()
        proxy.cut()

    threading.Thread(target=cut, daemon=True).start()
    try:
        yield f"echo >{started}; sleep 600"
    finally:
        started.unlink()
