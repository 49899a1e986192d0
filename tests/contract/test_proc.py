"""The suite looks through /proc while other people's processes come and go."""

import os
import subprocess

from sandline_contract._proc import read_all


def test_a_process_that_exits_during_a_scan_is_left_out(tmp_path):
    """Linux answers ESRCH, not ENOENT, once it has found the directory of such a process."""
    with subprocess.Popen(["true"]) as process:
        directory = os.open(f"/proc/{process.pid}", os.O_PATH)
    try:
        (tmp_path / "1").symlink_to(f"/proc/self/fd/{directory}")
        (tmp_path / "2").symlink_to("/proc/self")
        assert list(read_all(f"{tmp_path}/[0-9]*/cmdline")) == [f"{tmp_path}/2/cmdline"]
    finally:
        os.close(directory)
