"""What a client on macOS can do. See tests/support/macos.py for how far that is imitated."""

import asyncio
import os
import signal
import subprocess
import textwrap
from contextlib import asynccontextmanager, suppress

import pytest

from tests.container.conftest import engine  # noqa: F401 (checks that nothing is left)
from tests.container.support import Spy, write_context, write_project
from tests.container.test_removal import name_in, until_gone
from tests.support import daytona
from tests.support.containers import IMAGE
from tests.support.macos import Mac
from tests.support.processes import is_alive, processes_naming, until
from tests.support.programs import need

pytestmark = pytest.mark.slow
on_docker = pytest.mark.parametrize("engine", ["docker"], indirect=True)

EVERYDAY_USE = """
async with sandline.connect(sys.argv[1]) as box:
    data = bytes(range(256)) * 4096
    result = await box.run("cat; echo no >&2; exit 3", input=data)
    assert (result.returncode, result.stdout, result.stderr) == (3, data, b"no\\n")
    with raises(sandline.CommandTimeout):
        await box.run("sleep 300", timeout=0.1)

    there = (await box.run("mktemp -d", check=True)).stdout.decode().strip()
    Path("tree/deep").mkdir(parents=True)
    Path("tree/deep/file").write_bytes(data)
    await box.upload("tree", there)
    await box.download(there, "back")
    assert Path("back/deep/file").read_bytes() == data
    await box.run(["ln", "-s", "loop", f"{there}/loop"], check=True)
    with raises(OSError) as caught:
        await box.read_file(f"{there}/loop")
    assert caught.exception.errno == 62  # ELOOP, which is 40 in the sandbox
    await box.run(["rm", "-r", there], check=True)

    if box.launcher == "python":
        async with box.spawn("stty size", terminal=(100, 30)) as process:
            assert await process.stdout.read() == b"30 100\\r\\n"
        server = await asyncio.start_server(lambda _, out: out.write(b"hello"), "127.0.0.1")
        async with (
            box.forward_remote(server.sockets[0].getsockname()[1]) as remote,
            box.forward_local(remote) as local,
        ):
            reader, _ = await asyncio.open_connection("127.0.0.1", local)
            assert await reader.readexactly(5) == b"hello"
    else:
        with raises(sandline.Unsupported) as caught:
            await box.spawn("true", terminal=(80, 24)).__aenter__()
        assert "Python" in str(caught.exception)
    print(box.launcher)
"""
HOLD = """
async with sandline.connect(sys.argv[1]) as box, box.snapshot():
    print("open", flush=True)
    await asyncio.Future()
"""


@pytest.fixture
def mac(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Mac.make(tmp_path_factory.mktemp("mac"))


@pytest.fixture
def mac_with_docker(mac, engine):  # noqa: F811
    mac.install("docker", *engine.command)
    return mac


def program(body):
    head = "import asyncio, sys, sandline, unittest; from pathlib import Path\n"
    head += "raises = unittest.TestCase().assertRaises\n"
    return f"{head}async def main():{textwrap.indent(body, '    ')}\nasyncio.run(main())"


def output_of(command):
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@asynccontextmanager
async def killed_after(command):
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


@pytest.mark.parametrize("target", ["local", "pty:", "namespace:"])
def test_a_target_on_this_machine_says_that_it_needs_linux(mac, target):
    command = mac.sandline("run", "--on", target, "--", "true")
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (result.returncode, result.stderr.count("\n")) == (125, 1)
    assert f"{target.rstrip(':')} needs Linux" in result.stderr


def test_ssh(mac, server, tmp_path):
    assert output_of(mac.python(program(EVERYDAY_USE), server.target())) == "python"
    (tmp_path / "sent").write_text("by the command line")
    output_of(mac.sandline("put", "--on", server.target(), "sent", "from-a-mac"))
    output_of(mac.sandline("get", "--on", server.target(), "from-a-mac", "received"))
    assert (tmp_path / "received").read_text() == "by the command line"


def test_ssh_through_the_systems_client(mac, server):
    mac.install("ssh", need("ssh"))
    target = f"{server.target()}&client=openssh"
    assert output_of(mac.python(program(EVERYDAY_USE), target)) == "python"


def test_exec(mac, server):
    mac.install("ssh", need("ssh"))
    prefix = f"ssh -F /dev/null -i {server.identity} -p {server.port}"
    prefix += f" -o UserKnownHostsFile={server.directory}/known_hosts dash@127.0.0.1"
    assert output_of(mac.python(program(EVERYDAY_USE), f"exec:?command={prefix}")) == "python"


def test_daytona(mac):
    with daytona.stand_in() as service:
        assert output_of(mac.python(program(EVERYDAY_USE), service.target("v0"))) == "python"


@on_docker
def test_a_new_container_is_lent_no_interpreter(mac_with_docker):
    target = f"docker:?image={IMAGE}&env=NAME=value"
    assert output_of(mac_with_docker.python(program(EVERYDAY_USE), target)) == "sh"


@on_docker
@pytest.mark.matrix
def test_a_container_with_python_has_terminals_and_ports(mac_with_docker, docker):
    with docker.debian_container() as name:
        command = mac_with_docker.python(program(EVERYDAY_USE), f"docker://{name}")
        assert output_of(command) == "python"


@on_docker
def test_sandboxes_share_a_build_and_a_snapshot_is_copied(mac_with_docker, docker, tmp_path):
    spy = Spy(docker, tmp_path / "spy")
    mac_with_docker.install("docker", tmp_path / "spy")
    body = """
async def stamp(target):
    async with sandline.connect(target) as box:
        return await box.read_file("/stamp")

async def stamp_of_a_copy(target):
    async with sandline.connect(target) as box, box.snapshot() as copy:
        return await stamp(copy)

print(len(set(await asyncio.gather(stamp(sys.argv[1]), stamp_of_a_copy(sys.argv[1])))))
"""
    target = f"docker:?build={write_context(tmp_path / 'context')}"
    assert output_of(mac_with_docker.python(program(body), target)) == "1"
    assert spy.count("build") == 1
    assert not docker("images", "--quiet", "localhost/sandline-snapshot")


@on_docker
def test_a_project(mac_with_docker, tmp_path):
    main = {"environment": {"WORD": "${WORD}"}, "network_mode": "none"}
    file = write_project(tmp_path, main=main, db={"network_mode": "none"})
    body = """
async with sandline.connect(sys.argv[1]) as box:
    await box.services.download("db", "/etc", "etc")
    await box.services.download("db", "/etc/group", "group")
    print((await box.run("echo $WORD")).stdout.decode())
"""
    command = mac_with_docker.python(program(body), f"compose:?file={file}&env=WORD=given")
    assert output_of(command) == "given"
    assert (tmp_path / "etc/group").read_text() == (tmp_path / "group").read_text() != ""


@on_docker
async def test_D1_prune_spares_a_live_client_and_a_killed_one_leaves_nothing(
    mac_with_docker, docker
):
    command = mac_with_docker.python(program(HOLD), f"docker:?image={IMAGE}&lease=3601")
    async with killed_after(command) as client:
        assert await client.stdout.readline() == b"open\n"
        name = name_in(docker)
        assert output_of(mac_with_docker.sandline("prune")) == "nothing to remove"
    await until_gone(docker, name)
    await until(lambda: not docker("images", "--quiet", "localhost/sandline-snapshot"))
    await until(lambda: not processes_naming("sleep\x003601"))


@on_docker
async def test_prune_removes_what_a_killed_reaper_left(mac_with_docker, docker):
    command = mac_with_docker.python(program(HOLD), f"docker:?image={IMAGE}")
    async with killed_after(command) as client:
        assert await client.stdout.readline() == b"open\n"
        client.send_signal(signal.SIGSTOP)
        snapshot = docker("images", "--format={{.Tag}}", "localhost/sandline-snapshot")
        name = name_in(docker)
        helpers = processes_naming(f"keeps-{name}") + processes_naming(f"keeps-{snapshot}")
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in helpers:
                os.kill(pid, number)
    removed = output_of(mac_with_docker.sandline("prune", "--on=docker:")).splitlines()
    assert removed == [f"removed container {name}", f"removed snapshot {snapshot}"]


@pytest.mark.parametrize("ending", ["timeout", "killed"])
async def test_an_engine_that_hangs_does_not_outlive_its_client(mac, tmp_path, ending):
    mac.install("docker", "sh", "-c", "sleep 300 & echo $! >pid.new; /bin/mv pid.new pid; wait")
    target = "docker://web?connect_timeout=" + ("1" if ending == "timeout" else "300")
    async with killed_after(mac.sandline("run", "--on", target, "--", "true")) as client:
        await until((tmp_path / "pid").exists)
        if ending == "timeout":
            assert await client.wait() == 125
    await until(lambda: not is_alive((tmp_path / "pid").read_text()))


def test_a_missing_engine_is_named(mac):
    result = subprocess.run(mac.sandline("prune", "--on=podman:"), capture_output=True, text=True)
    assert "'podman' is not installed here" in result.stderr
