"""`launch_polled`, against a stand-in for a service that only runs command lines."""

import asyncio
import json
import os
import random
import re
import signal
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import sandline
from sandline_contract import Subject, TransportContract
from tests.support import command_service
from tests.support.contract import variant
from tests.support.plugins import install, sandline_cli
from tests.support.processes import is_alive, until
from tests.support.programs import need
from tests.test_docs import ROOT, examples

DATA = random.Random(1).randbytes(300_000)
TOOLS = ["base64", "dd", "env", "mkdir", "mkfifo", "rm", "setsid", "sh", "sha256sum", "sleep"]


@pytest.fixture
def service(tmp_path, monkeypatch):
    install(site := tmp_path / "site", "standin", command_service.ENTRY_POINTS)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", f"{site}:{ROOT}", prepend=":")
    monkeypatch.setattr(command_service, "current", command_service.Service())
    return command_service.current


@variant("S1_every", "S2", "W6_closing_leaves_no_process")
class TestContract(TransportContract):
    @pytest.fixture
    def target(self, service):
        return Subject("standin", {"keepalive": 2, "lease": 10}, link=service)


def leftovers(service):
    """The relays' directories, and the processes that work in them."""
    relays = {command.split()[1] for command in service.commands if "/relay " in command}
    directories = {os.path.dirname(relay) for relay in relays}
    found = [directory for directory in directories if os.path.exists(directory)]
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            place = os.readlink(process / "cwd").removesuffix(" (deleted)")
            found += [process.name] * (place in directories and is_alive(process.name))
    return found


def with_only(service, directory, programs):
    directory.mkdir()
    for name, path in programs.items():
        (directory / name).symlink_to(path)
    service.env = {"PATH": str(directory)}


async def echoes(**options):
    async with sandline.connect("standin", options=options) as box:
        assert (await box.run(["/bin/cat"], input=DATA)).stdout == DATA


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
async def test_each_shell_carries_bytes_and_leaves_nothing(service, tmp_path, shell):
    programs = {name: need("busybox" if shell == "busybox" else name) for name in TOOLS}
    with_only(service, tmp_path / "bin", programs | {"sh": need(shell), "python3": sys.executable})
    await echoes()
    assert leftovers(service) == []


async def test_a_short_command_takes_few_calls(service):
    async with sandline.connect("standin") as box:
        assert {"link", "polled"} <= box.capabilities
        before = len(service.commands)
        for _ in range(5):
            await box.run("true")
        assert len(service.commands) - before <= 5 * 4


async def noisy(execute, command):
    output = await execute(command)
    return f"$ {command}\nWelcome \xe9!\n{output}\n[exit 0]".replace("\n", "\r\n").encode("latin-1")


async def twice(execute, command):
    await execute(command)
    return await execute(command)


@pytest.mark.parametrize("habit", [noisy, twice])
async def test_noise_and_repeated_calls_change_nothing(service, habit):
    service.run = lambda command: habit(service.execute, command)
    await echoes()
    assert leftovers(service) == []


async def test_a_service_that_takes_one_call_at_a_time(service):
    lock = asyncio.Lock()

    async def run(command):
        async with lock:
            return await service.execute(command)

    service.run, service.settings["max_wait"] = run, 0.05
    await echoes()
    assert leftovers(service) == []


async def fails_after(execute, command):
    await execute(command)
    raise RuntimeError(f"503 for {command}")


async def truncated(execute, command):
    return (await execute(command))[:-30]


async def masked(execute, command):
    return re.sub(r"(?m)^[\w+/]{8}(?=[\w+/=]*$)", "REDACTED", await execute(command))


async def altered(execute, command):
    return await execute(command[:-8] + "REDACTED")


async def twice_at_once(execute, command):
    return (await asyncio.gather(execute(command), execute(command)))[1]


def once(service, fault, operation):
    """Spoil the next call of that kind that carries much data."""

    async def run(command):
        if f" {operation} " not in command or service.run is not run:
            return await service.execute(command)
        output = await service.execute(command) if operation == "receive" else ""
        if len(command + output) < 5000:
            return output or await service.execute(command)
        service.run = service.execute
        return await fault(service.execute, command)

    service.run = run


FAULTS = [(fails_after, "send"), (altered, "send"), (truncated, "receive"), (masked, "receive")]


async def test_a_fault_is_a_lost_connection_and_the_next_call_reconnects(service):
    async with sandline.connect("standin") as box:
        for fault in FAULTS:
            await box.run("true", check=True)
            once(service, *fault)
            with pytest.raises(sandline.ConnectionLost) as caught:
                await box.run("cat", input=DATA)
            assert DATA.startswith(caught.value.stdout)
            assert not re.search(r"[\w+/]{64}", str(caught.value))
    assert leftovers(service) == []


async def test_with_resume_a_fault_is_only_a_delay(service):
    async with sandline.connect("standin:?resume=30") as box:
        for fault in [*FAULTS, (twice_at_once, "send"), (twice_at_once, "receive")]:
            once(service, *fault)
            assert (await box.run("cat", input=DATA)).stdout == DATA
            assert service.run == service.execute
    assert leftovers(service) == []


async def test_the_lease_removes_what_a_vanished_client_left(service):
    service.settings["max_wait"] = 0.5
    async with sandline.connect("standin", options={"keepalive": 1, "lease": 4}) as box:
        launcher = (await box.run("echo $PPID")).stdout
        async with box.spawn("echo $$; exec sleep 300") as process:
            command = await process.stdout.readline()
            assert leftovers(service)
            service.cut_for(300)
            with pytest.raises(sandline.ConnectionLost):
                await process.wait()
    await until(lambda: not (leftovers(service) or is_alive(command) or is_alive(launcher)))


async def test_killing_the_keepers_tools_does_not_break_the_connection(service):
    def tools():
        found = []
        for pid in filter(str.isdigit, leftovers(service)):
            with suppress(OSError):
                found += [pid] * (Path(f"/proc/{pid}/comm").read_text() in ("dd\n", "sleep\n"))
        return found

    async with sandline.connect("standin") as box, box.spawn("cat") as process:
        await until(lambda: len(tools()) == 2)
        for pid in tools():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)
        await process.stdin.write(b"still here\n")
        assert await process.stdout.readline() == b"still here\n"


async def test_cancelling_the_first_call_leaves_nothing(service):
    connecting = asyncio.create_task(echoes())

    async def run(command):
        service.run = service.execute
        connecting.cancel()
        return await service.execute(command)

    service.run = run
    with pytest.raises(asyncio.CancelledError):
        await connecting
    assert " stop " in service.commands[-1]
    assert leftovers(service) == []


@pytest.mark.parametrize("limit", ["max_command", "max_output"])
async def test_a_lower_limit_is_named(service, limit):
    setattr(service, limit, 20_000)
    with pytest.raises(sandline.ConnectFailed, match=f"lower {limit}"):
        await echoes()
    assert leftovers(service) == []
    service.settings[limit] = 20_000
    await echoes()


@pytest.mark.parametrize("missing", ["base64", "setsid", "python3"])
async def test_a_missing_tool_is_named(service, tmp_path, missing):
    programs = {name: need(name) for name in TOOLS if name != missing}
    with_only(service, tmp_path / "bin", programs)
    with pytest.raises(sandline.ConnectFailed, match=f"no `{missing}`"):
        await echoes()
    assert leftovers(service) == []


async def test_no_writable_directory_is_named(service, tmp_path):
    programs = {name: need(name) for name in TOOLS} | {"mkdir": need("false")}
    with_only(service, tmp_path / "bin", programs)
    with pytest.raises(sandline.ConnectFailed, match="make one of them writable"):
        await echoes()


async def test_a_service_that_kills_background_processes_is_named(service):
    async def run(command):
        if " probe " in command and (pids := list(filter(str.isdigit, leftovers(service)))):
            os.killpg(os.getpgid(int(pids[0])), signal.SIGKILL)
            await until(lambda: not any(map(str.isdigit, leftovers(service))))
        output = await service.execute(command)
        if started := re.search(r"\[ok (/\S+)\]", output):
            service.commands.append(f"sh {started[1]}/relay ")  # for `leftovers` to find
        return output

    service.run = run
    with pytest.raises(sandline.ConnectFailed, match="must keep background processes"):
        await echoes()
    assert leftovers(service) == []


async def test_the_sh_launcher_and_tiny_limits_are_refused(service):
    with pytest.raises(sandline.Unsupported, match="leave out launcher=sh"):
        await echoes(launcher="sh")
    service.settings["max_command"] = 100
    with pytest.raises(sandline.InvalidRequest, match="max_command must be at least"):
        await echoes()
    assert service.commands == []


@pytest.fixture
def hosted(service, tmp_path, monkeypatch):
    """A target for the plugin in the docs."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            command = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["command"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"stdout": asyncio.run(service.execute(command))}).encode())

    site, source = tmp_path / "hosted", examples("docs/plugins.md")[1]
    install(site, "hosted", {"transports": "hosted = sandline_hosted"}, sandline_hosted=source)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"hosted:?url=http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_the_example_in_the_docs_runs(hosted):
    async with sandline.connect(hosted) as box:
        assert (await box.run("cat", input=DATA)).stdout == DATA


@pytest.mark.matrix
def test_requiring_all_fails_on_l2(hosted, tmp_path):
    path = tmp_path / "certificate.json"
    result = sandline_cli("certify", hosted, "--only", "L2", "--require", "all", "--json", path)
    assert result.returncode == 1, result.stderr
    assert "L2 is not held" in path.read_text()
