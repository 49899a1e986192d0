"""Where a sample lives, what its calls raise, and what its clean-up touches."""

import asyncio
import stat
from pathlib import Path

import anyio
import pytest
from inspect_ai.tool import ToolError
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox.limits import override_max_exec_output_size

import sandline
from sandline_inspect import SandlineConfig, SandlineEnvironment
from tests.inspect.support import sample
from tests.support.processes import is_alive, until
from tests.support.programs import need


@pytest.fixture
def work(server, tmp_path):
    """A directory that the SSH server's ordinary user can write."""
    (work := server.directory / f"{tmp_path.name} a'b").mkdir()
    work.chmod(0o777)
    return work


async def sh(environment, script, **settings):
    result = await environment.exec(["sh", "-c", script], **settings)
    assert result.success, result.stderr
    return result.stdout.strip()


async def test_a_target_without_a_directory_gets_a_private_one_in_tmp(server):
    async with sample(server.target()) as environment:
        directory = Path(await sh(environment, "pwd"))
        assert directory.parent == Path("/tmp")
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert not directory.exists()


async def test_a_disposable_sandbox_is_used_as_it_is():
    need("bwrap")
    async with sample("namespace:") as first, sample("namespace:") as second:
        assert await sh(first, "touch mine /tmp/mine; pwd") == "/workspace"
        assert await sh(second, "find /workspace /tmp -mindepth 1") == ""


async def test_namespaces_on_one_directory_see_only_their_own_part(tmp_path):
    need("bwrap")
    target = f"namespace:{tmp_path}"
    async with sample(target) as first, sample(target):
        assert len(list(tmp_path.iterdir())) == 2
        assert await sh(first, "ls -d $(dirname $PWD)/*") == await sh(first, "pwd")
        await sh(first, "mkdir -p a/b; chmod 0 a/b a .")
    assert list(tmp_path.iterdir()) == []


async def test_a_config_with_via_survives_a_log(server, work):
    need("bwrap")
    config = SandlineConfig(target=server.target(path=work), via="namespace:?network")
    logged = SandboxEnvironmentSpec("sandline", config).model_dump_json()
    assert {SandboxEnvironmentSpec.model_validate_json(logged).config} == {config}
    async with sample(config) as environment:
        assert Path(await sh(environment, "pwd")).parent == work
    assert list(work.iterdir()) == []
    with pytest.raises(sandline.ConnectFailed):  # so it was the way taken
        await SandlineEnvironment.sample_init(
            "", config.model_copy(update={"via": "namespace:"}), {}
        )


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ("absent/compose.yaml", "no file"),
        ("podman:", "SANDLINE_TARGET"),
        ("/task/local", "local: with its colon"),
        ("ssh:x", "absolute"),
    ],
)
async def test_a_bad_config_is_refused_before_any_sample(config, advice):
    with pytest.raises(sandline.InvalidRequest, match=advice):
        await SandlineEnvironment.task_init("task", config)


@pytest.mark.parametrize("target", ["ssh://me:canary@host", "daytona://box?api_key=canary"])
async def test_a_secret_in_the_target_gets_a_warning(target, caplog):
    await SandlineEnvironment.task_init("task", target)
    assert "holds a secret" in caplog.text
    assert "canary" not in caplog.text


async def test_errors_and_limits_are_inspects_own(tmp_path):
    async with sample(f"local:{tmp_path}") as environment:
        with pytest.raises(SandboxTimeoutError) as late:
            await environment.exec(["sh", "-c", "sleep 600"], timeout=1)
        assert late.value.reason == "command"

        with override_max_exec_output_size(8), pytest.raises(OutputLimitExceededError) as large:
            await sh(environment, "seq 100000; touch finished")
        assert large.value.truncated_output == "1\n2\n\n[588,887 bytes left out]\n000\n"
        assert await environment.read_file("finished") == ""

        with pytest.raises(ToolError, match="NUL"):
            await sh(environment, "echo \0")
        with pytest.raises(FileNotFoundError, match="nowhere"):
            await sh(environment, "true", cwd="nowhere")
        assert await sh(environment, r"printf '\377' | tee binary") == "\ufffd"
        with pytest.raises(UnicodeDecodeError):
            await environment.read_file("binary")

        with pytest.raises(PermissionError):
            await environment.exec(["./binary"])
        assert (await environment.exec(["sh", "-c", "./binary"])).returncode == 126
        assert (await environment.exec(["no-such-program"])).returncode == 127


async def test_an_ordinary_user_can_be_itself_and_nobody_else(server, work):
    async with sample(server.target(path=work)) as environment:
        uid = await sh(environment, "id -u")
        for name in ("bash", uid):
            await environment.write_file("file", name, user=name)
            assert await sh(environment, "cat file", user=name) == name
        with pytest.raises(SandboxUserUnsupportedError, match="sudo=true"):
            await environment.read_file("file", user="nobody")


async def test_a_mounted_file_can_be_written(server, work):
    async with sample(server.target(path=work)) as environment:
        await environment.write_file(f"{server.directory}/small/mounted", "new")
    assert (server.directory / "mounted").read_text() == "new"


async def test_a_cut_is_only_a_delay(server, proxy, work):
    async with sample(server.target(port=proxy.port, path=work)) as environment:
        script = ": >up; until [ -e go ]; do sleep 0.02; done; echo through"
        call = asyncio.create_task(environment.exec(["sh", "-c", script]))
        await until(lambda: any(work.rglob("up")))
        proxy.cut()
        await environment.write_file("go", "")
        assert (await call).stdout == "through\n"


async def test_an_unreachable_target_is_an_error_and_clean_up_names_what_it_left(
    server, proxy, work, caplog
):
    target = server.target(port=proxy.port, path=work) + "&connect_timeout=10&resume=0"
    async with sample(target) as environment:
        proxy.refuse()
        with pytest.raises((sandline.ConnectionLost, sandline.ConnectFailed)):
            await environment.exec(["true"])
    [left] = work.iterdir()
    assert f"could not remove {str(left)!r}" in caplog.text


async def test_removal_stays_inside_the_directory(server, work):
    script = """
        mkdir ../outside; echo kept >../outside/file; chmod 400 ../outside/file
        mkdir -p '.hidden/..odd/-a b'; cd '.hidden/..odd/-a b'
        ln ../../../../outside/file hard; ln -s "$(realpath ../../../../outside)" link
        chmod 500 link/ . ..; chmod 0 ../../.. 2>/dev/null
    """
    async with sample(server.target(path=work)) as environment:
        await sh(environment, script)
    async with sample(server.target(path=work)) as environment:
        await sh(environment, 'here=$PWD; cd ..; rmdir "$here"; ln -s outside "$here"')
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in work.rglob("*")}
    assert modes == {"outside": 0o500, "file": 0o400}


async def test_what_root_made_is_removed_but_never_through_a_mount(podman, caplog):
    flags = ("--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined")
    with podman.container(*flags) as name:
        async with sample(podman.target(name, user="nobody")) as environment:
            await sh(environment, "mkdir a; touch a/b", user="root")
        assert podman("exec", name, "ls", "-A", "/tmp") == ""

        async with sample(podman.target(name)) as environment:
            await sh(environment, "touch /root/precious; mkdir m; mount --bind /root m")
        assert podman("exec", name, "ls", "/root") == "precious"
        assert "something is mounted in it" in caplog.text


async def test_the_cleanup_command_removes_only_samples_directories(tmp_path):
    names = ["sandline-inspect-notes", "sandline-inspect-0123456789abcdef.bak", "other"]
    for name in [*names, "sandline-inspect-0123456789abcdef"]:
        (tmp_path / name).mkdir()
    await SandlineEnvironment.cli_cleanup(f"local:{tmp_path}")
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(names)
    for bad in (None, "local:/no/such/directory", "{"):
        with pytest.raises(SystemExit, match=r"\A.*clean up.*\Z"):
            await SandlineEnvironment.cli_cleanup(bad)


async def test_calls_and_clean_up_finish_in_cancelled_scopes_of_other_tasks(server, work):
    target = server.target(path=work)
    environments = await asyncio.create_task(SandlineEnvironment.sample_init("", target, {}))
    background = await sh(environments["default"], "trap '' TERM; sleep 600 & echo $!")
    pid = work / "pid"
    async with anyio.create_task_group() as group:
        group.start_soon(sh, environments["default"], "trap '' TERM; echo $$ >../pid; sleep 600")
        await until(lambda: pid.exists() and pid.read_text())
        group.cancel_scope.cancel()
    assert not is_alive(pid.read_text())

    with anyio.CancelScope() as scope:
        scope.cancel()
        await SandlineEnvironment.sample_cleanup("", target, environments, True)
    assert not is_alive(background)
    assert list(work.iterdir()) == [pid]


@pytest.mark.parametrize("moment", ["at once", "once the directory is made"])
async def test_a_cancelled_start_leaves_nothing(server, work, moment):
    before = asyncio.all_tasks()
    async with anyio.create_task_group() as group:
        group.start_soon(SandlineEnvironment.sample_init, "", server.target(path=work), {})
        await asyncio.sleep(0)
        while moment != "at once" and not any(work.iterdir()):
            await asyncio.sleep(0)  # at every turn of the loop, so that the start cannot finish
        group.cancel_scope.cancel()
    assert list(work.iterdir()) == []
    assert asyncio.all_tasks() == before
