"""What commands in a namespace can and cannot see, and how long they live."""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import sandline
from sandline_namespace._create import hide_private_files
from tests.support.processes import is_alive, until
from tests.support.seccomp import write_filter


async def sh(box, script, *arguments, **settings):
    result = await box.run(["sh", "-c", script, "sh", *map(str, arguments)], check=True, **settings)
    return result.stdout.decode().strip()


async def holds(box, script, *arguments):
    return (await box.run(["sh", "-c", script, "sh", *map(str, arguments)])).returncode == 0


async def members(box):
    return processes_in(await sh(box, "readlink /proc/self/ns/pid"))


def processes_in(namespace):
    """The host's ids for the processes in a sandbox."""
    assert namespace != os.readlink("/proc/self/ns/pid")
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "ns/pid") == namespace:
                found.append(process.name)
    return found


@pytest.fixture(params=["own", "private root", "ordinary user"])
async def box(request, workspace, server):
    if request.param == "ordinary user":
        opening = sandline.connect("namespace:", via=server.target())
    else:
        options = {"private_root": request.param == "private root"}
        opening = sandline.connect(f"namespace:{workspace}", options=options)
    async with opening as opened:
        yield opened


async def test_the_workspace_is_the_hosts_directory(workspace):
    (workspace / "in").write_text("from the host")
    async with sandline.connect(f"namespace:{workspace}") as box:
        assert await sh(box, "pwd; cat in; echo made >out") == f"{workspace}\nfrom the host"
    assert (workspace / "out").read_text() == "made\n"
    assert (workspace / "out").stat().st_uid == os.getuid()


async def test_the_hosts_files_are_hidden_and_its_system_is_read_only(box, tmp_path):
    (tmp_path / "beside").touch()
    assert not await holds(box, '[ -e "$1" ]', tmp_path / "beside")
    assert not await holds(box, '[ -e "$1" ]', __file__)
    assert await sh(box, 'ls -A "$1" 2>/dev/null; ls -A ~', Path.home()) == ""
    assert set((await sh(box, "cut -d: -f1 /etc/passwd")).split()) <= {"root", "user", "nobody"}
    assert not await holds(box, "cat /etc/shadow")
    for path in ("/usr", "/etc", "/bin/sh", "/proc/sys/kernel/core_pattern"):
        assert not await holds(box, '[ -w "$1" ]', path), path


async def test_no_other_file_lists_the_hosts_accounts():
    names = ("passwd-", "group-", "subuid", "subuid-", "subgid", "subgid-")
    async with sandline.connect("namespace:") as box:
        assert (await box.run(["cat", *names], cwd="/etc")).stdout == b""


@pytest.mark.parametrize(("mode", "hidden"), [(0o755, False), (0o754, True), (0o751, True)])
def test_a_directory_is_public_only_if_everyone_can_list_and_enter_it(workspace, mode, hidden):
    (workspace / "d").mkdir()
    (workspace / "d").chmod(mode)
    assert (str(workspace / "d") in hide_private_files(str(workspace))) == hidden


async def test_the_hosts_processes_environment_and_descriptors_are_hidden(workspace, monkeypatch):
    canary = secrets.token_hex(8)
    monkeypatch.setenv("HOST_SECRET", canary)
    with (workspace.parent / canary).open("w") as held:
        os.set_inheritable(held.fileno(), True)
        async with (
            sandline.connect() as host,
            host.spawn(["sh", "-c", "read x", canary]),
            sandline.connect(f"namespace:{workspace}") as box,
        ):
            look = "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; ls -l /proc/[0-9]*/fd"
            assert canary.encode() in (await host.run(look)).stdout
            seen = (await box.run(look)).stdout
            assert b"PATH=" in seen
            assert canary.encode() not in seen
            assert b"nsfs" not in seen
            assert b"mnt:[" not in seen
            names = {line.partition("=")[0] for line in (await sh(box, "env")).splitlines()}
            names = {name for name in names if not name.startswith("SANDLINE_")}
            assert names - {"PWD", "SHLVL", "_"} == {"HOME", "LANG", "PATH", "USER"}


@pytest.mark.parametrize("network", [False, True])
async def test_the_hosts_loopback_is_reached_only_when_asked_for(network):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        dial = ["bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{listener.getsockname()[1]}"]
        async with sandline.connect("namespace:", options={"network": network}) as box:
            result = await box.run(dial)
    assert (result.returncode == 0, b"refused" in result.stderr) == (network, not network)


async def test_a_background_server_and_tmp_last_between_commands_and_shells(root):
    async with sandline.connect(f"namespace:?root={root}") as box:
        await sh(box, "echo served >/tmp/page; httpd -p 127.0.0.1:8080 -h /tmp")
        fetch = "wget -qO- http://127.0.0.1:8080/page"
        assert await asyncio.gather(*(sh(box, fetch) for _ in range(6))) == ["served"] * 6


async def test_sandboxes_share_nothing():
    async with sandline.connect("namespace:") as one, sandline.connect("namespace:") as other:
        await sh(one, "touch mine /tmp/mine ~/mine /var/tmp/mine /dev/shm/mine")
        assert await sh(other, "find . /tmp ~ /var/tmp /dev/shm -name mine; pwd") == "/workspace"


@pytest.mark.parametrize("private_root", [False, True])
async def test_every_process_is_filtered_and_unprivileged(workspace, private_root):
    program = write_filter(workspace / "filter", deny=["mknodat"])
    options = {"seccomp": program, "private_root": private_root}
    async with sandline.connect(f"namespace:{workspace}", options=options) as box:
        write_filter(program, deny=[])  # too late to matter
        async with box.spawn("mkfifo p; read x", terminal=(80, 24)) as process:
            assert b"not permitted" in await process.stdout.readline()
            for result in await asyncio.gather(*(box.run("mkfifo p") for _ in range(4))):
                assert b"not permitted" in result.stderr
            fields = "^(Cap...|NoNewPrivs|Seccomp):"
            states = await sh(box, 'grep -hsE "$1" /proc/[0-9]*/status | sort -u', fields)
    capabilities = {f"Cap{kind}:\t{0:016}" for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")}
    assert set(states.splitlines()) == capabilities | {"NoNewPrivs:\t1", "Seccomp:\t2"}


async def test_commands_cannot_make_user_namespaces_of_their_own(box):
    assert await holds(box, "unshare --version")
    assert not await holds(box, "unshare --user true")


async def test_a_terminal_controls_its_command():
    async with sandline.connect("namespace:") as box:
        script = "echo ready >/dev/tty; exec sleep 300"
        async with box.spawn(script, terminal=(80, 24)) as process:
            assert await process.stdout.readline() == b"ready\r\n"
            await process.stdin.write(b"\x03")
            assert await process.wait() == 130


async def test_orphans_are_reaped():
    async with sandline.connect("namespace:") as box:
        orphan = await sh(box, "sleep 0.1 & echo $!")
        await sh(box, 'while [ -e "/proc/$1" ]; do sleep 0.02; done', orphan, timeout=60)


async def test_no_signal_from_inside_ends_the_sandbox():
    async with sandline.connect("namespace:") as box:
        assert "1" not in await members(box)
        await sh(box, "echo kept >/tmp/f; for s in INT HUP TERM KILL; do kill -$s 1; done")
        assert await asyncio.gather(*(sh(box, "cat /tmp/f") for _ in range(4))) == ["kept"] * 4


@pytest.mark.parametrize("keep_background", [False, True])
async def test_closing_ends_even_a_process_that_hides(keep_background):
    async with sandline.connect("namespace:", keep_background=keep_background) as box:
        await sh(box, "(env -i setsid sh -c 'trap \"\" TERM HUP; sleep 300' &)")
        inside = await members(box)
        assert len(inside) > 3
    assert not any(map(is_alive, inside))


async def test_everything_inside_dies_with_the_client():
    client = """if True:
        import asyncio, sandline
        async def main():
            async with sandline.connect("namespace:") as box:
                hide = "(env -i setsid sleep 300 &); readlink /proc/self/ns/pid"
                print((await box.run(hide)).stdout.decode(), end="", flush=True)
                await box.run("sleep 300")
        asyncio.run(main())"""
    with subprocess.Popen([sys.executable, "-c", client], stdout=subprocess.PIPE) as process:
        try:
            inside = processes_in(process.stdout.readline().decode().strip())
        finally:
            process.kill()
    assert len(inside) > 3
    await until(lambda: not any(map(is_alive, inside)))


async def test_a_namespace_that_was_ended_from_outside_says_so():
    async def session():
        async with sandline.connect("namespace:") as box:
            inside = await members(box)
            os.kill(next(int(pid) for pid in inside if is_first(pid)), 9)
            await until(lambda: not any(map(is_alive, inside)))
            with suppress(sandline.ConnectionLost):
                await box.run("true")
            await box.run("true")

    def is_first(pid):
        with suppress(OSError):
            return f"NSpid:\t{pid}\t1\n" in Path(f"/proc/{pid}/status").read_text()

    with pytest.raises(sandline.ConnectFailed, match="the namespace has ended"):
        await session()
