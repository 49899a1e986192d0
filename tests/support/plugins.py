"""Installing made-up plugins, and running the command line."""

import os
import subprocess
import sys
from pathlib import Path

SANDLINE = str(Path(sys.executable).with_name("sandline"))


def install(site, distribution, entry_points, **modules):
    """Lay a distribution out in `site` as pip would. `entry_points` maps group to lines."""
    info = site / f"{distribution.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    sections = [f"[sandline.{group}]\n{lines}\n" for group, lines in entry_points.items()]
    (info / "entry_points.txt").write_text("".join(sections))
    for name, source in modules.items():
        (site / f"{name}.py").write_text(source)


def sandline_cli(*arguments, env=None, input=b"", **settings):
    command = [SANDLINE, *map(str, arguments)]
    env = os.environ | {name: str(value) for name, value in (env or {}).items()}
    return subprocess.run(command, input=input, capture_output=True, env=env, **settings)


def assert_one_line(result, *words):
    """Sandline's own failure: status 125, and one line that holds these words."""
    message = result.stderr.decode()
    assert (result.returncode, result.stdout) == (125, b""), message
    assert message.startswith("sandline: "), message
    assert message.count("\n") == 1, message
    for word in words:
        assert word in message
