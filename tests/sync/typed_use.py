"""Checked by mypy and never run: an ignore that is not needed is an error too."""

from typing import assert_type

import sandline
from sandline import sync


def use(box: sync.Sandbox) -> None:
    assert_type(box.run(["true"], timeout=1), sandline.CommandResult)
    assert_type(box.read_file("f"), bytes)
    box.run("true", timeot=1)  # type: ignore[call-arg]
    with box.spawn("cat", terminal=(80, 24)) as process:
        assert_type(process.stdout.readline(), bytes)
        assert_type(process.wait(), int)
        process.stdin.write(1)  # type: ignore[arg-type]
