"""Which launcher runs, whatever the sandbox has for a Python."""

import ast
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import sandline
from sandline._builtin.launchers import python
from sandline._builtin.launchers.python.modules import STANDARD_MODULES
from sandline_contract import TransportContract
from tests.support.programs import need

BROKEN = {
    "missing": (None, "no `python3`"),
    "old": (
        f'exec {sys.executable} -c "import sys; sys.version_info = (3, 7); $3"',
        "older than 3.8",
    ),
    "incomplete": (
        f"exec {sys.executable} -c \"import sys; sys.modules['ctypes'] = None; $3\"",
        "ctypes",
    ),
    "crashing": ("echo out; echo 'Fatal Python error' >&2; exit 1", "Fatal Python error"),
    "silent": ("exit 0", "no `python3`"),
    "hanging": ("cat >/dev/null", "connect_timeout"),
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves `local` no Python but the scripts that the test installs."""
    for tool in Path("/usr/bin").iterdir():
        if not tool.name.startswith("python"):
            (tmp_path / tool.name).symlink_to(tool)
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(name, script):
        if script:
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize("kind", BROKEN)
async def test_an_unusable_python_gives_sh_or_an_error_that_says_why(install, kind):
    script, reason = BROKEN[kind]
    install("python3", script)
    options = {"connect_timeout": 3} if kind == "hanging" else {}
    async with sandline.connect("pty:", options=options) as box:
        assert (box.launcher, (await box.run("echo hi")).stdout) == ("sh", b"hi\n")
        assert "terminal" not in box.capabilities
    with pytest.raises(sandline.ConnectFailed, match=f"{reason}.*launcher=auto"):
        async with sandline.connect("pty:?launcher=python", options=options):
            pass


async def test_a_later_python_serves_if_the_first_is_broken(install):
    install("python3", "exit 1")
    install("python", f'exec {sys.executable} "$@"')
    async with sandline.connect("pty:") as box:
        assert box.launcher == "python"


async def test_what_a_wrapper_or_python_adds_to_the_environment_is_not_inherited(
    install, monkeypatch
):
    install("python3", f'PATH=/shims:$PATH SHIM=1 exec {sys.executable} "$@"')
    monkeypatch.setenv("LANG", "C")  # with which Python sets LC_CTYPE
    for name in ("LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    async with sandline.connect("pty:?launcher=python") as box:
        result = await box.run('echo "$PATH" ${SHIM-} ${LC_CTYPE-}')
    assert result.stdout.decode() == os.environ["PATH"] + "\n"


async def test_a_sandbox_whose_python_was_removed_goes_on_and_then_falls_back(install, tmp_path):
    install("python3", f'exec {sys.executable} "$@"')
    async with sandline.connect(f"pty:{tmp_path}") as box:
        await box.run("rm python3", check=True)
        await box.write_file("file", "kept")
        assert box.launcher == "python"
        with pytest.raises(sandline.ConnectionLost):
            await box.run("kill -KILL $PPID")
        assert (await box.read_file("file"), box.launcher) == (b"kept", "sh")
        with pytest.raises(sandline.Unsupported, match="Python"):
            async with box.spawn("true", terminal=(80, 24)):
                pass


async def test_falling_back_needs_no_second_connection(server, proxy, monkeypatch):
    monkeypatch.setattr("sandline._builtin.launchers.python.bootstrap._BOOT", "exit(1)")
    async with sandline.connect(server.target("dash", port=proxy.port)) as box:
        assert (box.launcher, proxy.connections) == ("sh", 1)


async def test_a_cut_while_python_starts_is_no_reason_to_fall_back(server, proxy):
    proxy.cut_after(12_000)  # after the login, among the launcher's modules
    with pytest.raises(sandline.ConnectFailed):
        async with sandline.connect(server.target("dash", port=proxy.port)):
            pass
    assert proxy.connections == 1


def test_the_far_side_imports_only_what_is_loaded_at_the_start():
    imported = set()
    for path in Path(python.__file__).with_name("remote").glob("*.py"):
        tree = ast.parse(path.read_text(), feature_version=(3, 8))
        for node in ast.walk(tree):
            if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
                node.body = []
        for node in ast.walk(tree) if path.stem != "settings" else ():
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert imported == {"sys", *STANDARD_MODULES}


@pytest.mark.slow
class TestOnPython38(TransportContract):
    @pytest.fixture
    def target(self, monkeypatch):
        old = SimpleNamespace(platform=sys.platform, executable=os.path.realpath(need("python3.8")))
        monkeypatch.setattr("sandline._builtin.local.sys", old)
        return "local:?launcher=python"

    async def test_it_is_the_one_that_runs(self, target):
        async with sandline.connect(target) as box:
            found = await box.run("readlink /proc/$PPID/exe", check=True)
        assert found.stdout.endswith(b"python3.8\n")
