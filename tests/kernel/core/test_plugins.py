"""Discovery, and the hooks as the real call path."""

import asyncio
import json
import subprocess
import sys

import pytest

import sandline
from sandline._core import discovery
from tests.support.plugins import assert_one_line, install, sandline_cli

THROUGH_LOCAL = """
from contextlib import asynccontextmanager
import hashlib, pathlib
import sandline
from sandline.plugin import hookimpl, launch

calls = []

@hookimpl
@asynccontextmanager
async def sandline_connect(request):
    async with sandline.connect("local", keep_background=request.keep_background) as host:
        async with launch(request, lambda shell: host.spawn(shell.argv)) as inner:
            yield Connection(inner)

class Connection:
    def __init__(self, inner):
        self.capabilities = frozenset()
        self.sandline_spawn = inner.sandline_spawn
        self.sandline_wait_status = inner.sandline_wait_status
"""

OVERRIDES = """
    @hookimpl
    async def sandline_forward_stream(self, request):
        calls.append("forward")
        while chunk := await request.source.read(10):
            await request.sink(chunk)
        return 0

    @hookimpl
    async def sandline_wait(self, request):
        calls.append("wait")
        return await request.wait_status()

    @hookimpl
    async def sandline_write_file(self, request):
        calls.append(await request.source.read(100))
        sha256 = hashlib.sha256(calls[-1]).hexdigest()
        return sandline.Receipt(size=request.size, sha256=sha256, atomic=False)

    @hookimpl
    async def sandline_read_file(self, request):
        await request.sink(request.path.encode())
        return 0o600
"""


@pytest.fixture
def transport(tmp_path, monkeypatch):
    """Installs its argument as the transport `mine`."""

    def installed(source):
        install(tmp_path, "my-plugin", {"transports": "mine = my_plugin"}, my_plugin=source)
        monkeypatch.syspath_prepend(tmp_path)

    yield installed
    sys.modules.pop("my_plugin", None)
    discovery.load.cache_clear()


async def test_a_connections_hooks_replace_the_defaults(transport):
    transport(THROUGH_LOCAL + OVERRIDES)
    async with sandline.connect("mine") as box:
        calls = sys.modules["my_plugin"].calls
        assert (await box.run("echo hi")).stdout == b"hi\n"
        async with box.spawn("exit 4") as process:
            assert await process.wait() == 4
        assert not (await box.write_file("/nowhere", "é")).atomic
        assert await box.read_file("/nowhere") == b"/nowhere"
    # The last two carry the output of the command that checks the write.
    assert calls == ["forward", "forward", "wait", "é".encode(), "forward", "forward"]


WRITES = """
    @hookimpl
    async def sandline_write_file(self, request):
        data = await request.source.read({taken})
        pathlib.Path(request.path).write_bytes({stored})
        sha256 = hashlib.sha256({hashed}).hexdigest()
        return sandline.Receipt(size=request.size, sha256=sha256, atomic=True)
"""
HONEST = {"taken": 100, "stored": "data", "hashed": "data"}


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"taken": 3}, "its receipt is not for the bytes"),
        ({"hashed": "data.strip()"}, "its receipt is not for the bytes"),
        ({"stored": "data[:3]"}, "the file does not hold"),
    ],
)
async def test_a_plugins_own_receipt_is_checked(transport, tmp_path, mistake, words):
    transport(THROUGH_LOCAL + WRITES.format(**HONEST | mistake))
    (tmp_path / "source").write_text("content\n")
    async with sandline.connect("mine") as box:
        with pytest.raises(sandline.IntegrityError, match=f"the mine plugin .* {words}"):
            await box.write_file(tmp_path / "f", "content\n")
        with pytest.raises(sandline.IntegrityError, match=words):
            await box.upload(tmp_path / "source", tmp_path / "f")


async def test_rival_writes_through_a_plugins_own_hook_are_no_damage(transport, tmp_path):
    transport(THROUGH_LOCAL + WRITES.format(**HONEST))
    async with sandline.connect("mine") as box:
        await asyncio.gather(*(box.write_file(tmp_path / "f", str(n)) for n in range(5)))
    assert (tmp_path / "f").read_text() == "4"


async def test_a_plugins_own_read_cannot_be_cut_short_by_the_limit(transport):
    transport(THROUGH_LOCAL + OVERRIDES)
    async with sandline.connect("mine") as box:
        with pytest.raises(sandline.OutputLimitExceeded):
            await box.read_file("/nowhere", limit=3)


async def test_what_a_transport_lacks_is_refused_before_it_is_asked(transport):
    transport(THROUGH_LOCAL)
    with pytest.raises(sandline.Unsupported, match="via"):
        async with sandline.connect("mine", via="local"):
            pass
    with pytest.raises(sandline.InvalidRequest, match="no option 'x'"):
        async with sandline.connect("mine:?x=1"):
            pass
    async with sandline.connect("mine") as box:
        with pytest.raises(sandline.Unsupported, match="users"):
            await box.read_file("/etc/passwd", user="nobody")
        with pytest.raises(sandline.Unsupported, match="terminal"):
            async with box.spawn("true", terminal=(80, 24)):
                pass


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("", "lacks sandline_connect"),
        ("raise SystemExit(3)", "my-plugin failed to load"),
        (THROUGH_LOCAL.replace("sandline_connect", "sandline_conect"), "sandline_conect"),
        (THROUGH_LOCAL.replace("connect(request)", "connect(req)"), "req"),
        (THROUGH_LOCAL.replace("connect(request)", "connect(*, request)"), "keyword-only"),
        (THROUGH_LOCAL.replace("self.sandline_spawn =", "_ ="), "lacks sandline_spawn"),
        (THROUGH_LOCAL.replace("self.capabilities =", "_ ="), "capabilities"),
    ],
    ids=["empty", "exits", "misspelt", "argument", "keyword", "no-spawn", "no-capabilities"],
)
async def test_a_faulty_plugin_is_named_with_its_fault(transport, source, complaint):
    transport(source)
    with pytest.raises(sandline.PluginError, match=complaint):
        async with sandline.connect("mine"):
            pass


@pytest.mark.slow  # it imports every vendor's SDK, twice
def test_a_plugin_that_crashes_on_import_fails_alone(tmp_path):
    groups = {"transports": "bad = crasher", "commands": "worse = crasher:command"}
    source = "print('noise'); raise RuntimeError('boom \\x1b[31m')"
    install(tmp_path, "crashing-plugin", groups, crasher=source)
    env = {"PYTHONPATH": tmp_path}

    assert sandline_cli("run", "echo fine", env=env).stdout == b"fine\n"
    assert sandline_cli("--help", env=env).returncode == 0
    assert b"RuntimeError: boom \\x1b[31m" in sandline_cli("plugins", env=env).stdout
    listed = json.loads(sandline_cli("plugins", "--json", env=env).stdout)["plugins"]
    assert {row["name"] for row in listed if row["error"]} == {"bad", "worse"}
    assert {"local", "ssh"} <= {row["name"] for row in listed}


def test_a_name_clash_names_both_distributions(tmp_path):
    install(tmp_path, "rival", {"transports": "ssh = rival"})
    result = sandline_cli("run", "--on", "ssh://127.0.0.1:1", "true", env={"PYTHONPATH": tmp_path})
    assert_one_line(result, "rival and sandline-ssh")


def test_only_what_is_asked_for_is_imported():
    program = """
import asyncio, sys, sandline
assert not {"importlib.metadata", "pydantic"} & set(sys.modules)
async def main():
    async with sandline.connect("local") as box:
        await box.run("true")
asyncio.run(main())
print([name for name in sys.modules if name.startswith(("asyncssh", "sandline_", "click", "rich"))])
assert "sandline._core.model_values" not in sys.modules
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"[]\n"
