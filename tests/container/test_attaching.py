"""Finding a container, working in it, and what is said when that fails."""

import asyncio
import secrets
import shlex
from contextlib import suppress

import pytest

import sandline
from sandline import ConnectFailed, InvalidRequest
from tests.support.containers import refusal
from tests.support.processes import processes_naming
from tests.support.programs import need

slow = pytest.mark.slow


@pytest.fixture(params=["podman", pytest.param("docker", marks=slow)])
def target(request, podman):
    """Makes a target of a container's name."""
    if request.param == "podman":
        return podman.target
    need("docker")
    request.getfixturevalue("docker_client")
    return lambda name, user="", path="": f"docker://{user}@{name}{path}"


async def test_commands_get_the_containers_settings_and_not_the_hosts(target, name, monkeypatch):
    monkeypatch.setenv("FROM_HOST", "leaked")
    async with sandline.connect(target(name)) as box:
        result = await box.run('echo "$FROM_IMAGE ${FROM_HOST-no} $PWD"; readlink /bin/sh')
        assert result.stdout == b"yes no /tmp\nbusybox\n"
        assert box.capabilities == {"terminal", "user", "link", "private_root", "snapshot"}


async def test_the_target_names_a_user_and_a_directory(target, name):
    async with sandline.connect(target(name, user="nobody", path="/etc")) as box:
        assert (await box.run("id -un; pwd")).stdout == b"nobody\n/etc\n"
        assert (await box.run("id -un; pwd", user="root")).stdout == b"root\n/etc\n"


async def test_the_engines_detach_keys_reach_the_command(target, name):
    script = "stty raw -echo; echo ready; for i in 1 2 3; do dd bs=1 count=1 2>/dev/null; done"
    async with (
        sandline.connect(target(name)) as box,
        box.spawn(script, terminal=(80, 24)) as process,
        asyncio.timeout(60),
    ):
        await process.stdout.readline()
        for key in (b"\x10", b"\x11", b"x"):
            await process.stdin.write(key)
            assert await process.stdout.read(1) == key


@slow
async def test_through_ssh_a_timeout_kills_inside_and_no_command_line_has_a_secret(
    podman, name, server
):
    secret = secrets.token_hex(16)
    async with sandline.connect(podman.target(name), via=server.target("root-dash")) as box:
        async with box.spawn('echo "$SECRET"; read x', env={"SECRET": secret}) as process:
            assert await process.stdout.readline() == f"{secret}\n".encode()
            assert processes_naming(secret) == []
        await box.run("setsid sleep 4321 &")
        with pytest.raises(sandline.CommandTimeout):
            await box.run("setsid sleep 1234 & sleep 1234", timeout=2)
        assert "sleep 1234" not in podman("exec", name, "ps")
        assert "sleep 4321" in podman("exec", name, "ps")
    assert "sleep 4321" not in podman("exec", name, "ps")


async def test_a_missing_container_is_named(target):
    absent = await refusal(ConnectFailed, target("absent"))
    assert "there is no container 'absent'" in absent
    assert ":?image=NAME" in absent


async def test_a_container_that_stops_fails_its_calls_and_says_so(podman, target):
    async def session(name):
        async with sandline.connect(target(name)) as box:
            async with box.spawn("echo up; sleep 300") as process:
                await process.stdout.readline()
                await asyncio.to_thread(podman, "stop", "--time=0", name)
                with pytest.raises(sandline.ConnectionLost):
                    await process.wait()
            with suppress(sandline.ConnectionLost):  # each shell's end is noticed by itself
                await box.run("true")
            await box.run("true")

    with podman.container() as name:
        with pytest.raises(ConnectFailed, match="running"):
            await session(name)
        message = await refusal(ConnectFailed, target(name))
    assert "is not running" in message
    assert f"start {name}`" in message


@slow
async def test_a_container_without_a_shell_is_named(podman):
    with podman.container() as name:
        podman("exec", name, "rm", "/bin/sh", "/bin/env")
        message = await refusal(ConnectFailed, podman.target(name))
    assert "shell did not start" in message
    assert "not found" in message


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ("docker:", InvalidRequest, "as in docker://web"),
        ("podman://--privileged", InvalidRequest, "names a container"),
        ("docker://web:80", InvalidRequest, "names a container"),
        ("compose://a%20b", InvalidRequest, "names a service"),
        ("docker://web?engine=", InvalidRequest, "option 'engine'"),
        ("docker://web?engine='", InvalidRequest, "closing quotation"),
        ("docker://web?project=x", InvalidRequest, "no option 'project'"),
        ("compose://web?index=0", InvalidRequest, "option 'index'"),
        ("docker://web", ConnectFailed, "'docker' is not installed here"),
        ("podman://web", ConnectFailed, "'podman' is not installed here"),
        ("compose://web", ConnectFailed, "neither `docker compose` nor `docker-compose`"),
        ("docker://web?engine=echo", ConnectFailed, "did not describe a container"),
        ("docker://web?engine=sh -c 'sleep 99'&connect_timeout=0.2", ConnectFailed, "in time"),
    ],
)
async def test_a_mistake_is_named(text, kind, words, path_without_engines):
    assert words in await refusal(kind, text)


@slow
async def test_a_daemon_that_is_down_is_named(tmp_path):
    engine = shlex.join([need("docker"), f"--host=unix://{tmp_path}/absent"])
    message = await refusal(ConnectFailed, "docker://web", options={"engine": engine})
    assert "the engine cannot be used" in message
    assert f"{tmp_path}/absent" in message
