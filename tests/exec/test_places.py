"""Where a prefix's shells land, and what happens when each lands somewhere new."""

import os
import signal

import pytest

import sandline
from sandline import CommandTimeout, ConnectFailed, ConnectionLost, Unsupported
from sandline.plugin import open_local_shell
from tests import test_docs
from tests.support.containers import IMAGE, refusal
from tests.support.prefixes import NEW_PLACES, target
from tests.support.programs import need, need_root

REASON = "gives each shell a new machine, PID namespace or file system"


@pytest.fixture(params=NEW_PLACES)
def new_place(request):
    need_root()
    program, *flags = NEW_PLACES[request.param]
    return target(need(program), *flags)


async def test_commands_run_behind_the_prefix(nsenter, launcher):
    async with sandline.connect(target(*nsenter), options={"launcher": launcher}) as box:
        assert box.launcher == launcher
        assert (await box.run("cat /proc/1/comm")).stdout == b"tini-static\n"


async def test_a_prefix_may_print_and_split_its_arguments_again(launcher, tmp_path):
    prefix = ["sh", "-c", 'echo Welcome; echo careful >&2; eval "$*"', "-"]
    options = {"command": prefix, "launcher": launcher}
    async with sandline.connect(f"exec:{tmp_path}", options=options) as box:
        result = await box.run(["sh", "-c", 'pwd; echo "$0"', "a  'b"])
    assert (result.stdout, result.stderr) == (f"{tmp_path}\na  'b\n".encode(), b"")


async def test_the_prefix_runs_on_via_and_in_its_directory(launcher, tmp_path):
    (tmp_path / "enter").write_text('INNER=inner exec "$@"')
    via = f"exec:{tmp_path}?command=env OUTER=outer"
    async with sandline.connect(f"exec:?command=sh enter&launcher={launcher}", via=via) as box:
        assert (await box.run("echo $OUTER $INNER")).stdout == b"outer inner\n"


async def test_a_new_place_serves_the_python_launcher_without_jobs(new_place):
    async with sandline.connect(new_place) as box:
        place = await box.run("readlink /proc/self/ns/mnt")
        with pytest.raises(Unsupported, match=f"a job needs .* {REASON}"):
            await box.start("true")
        with pytest.raises(CommandTimeout):
            await box.run("sleep 600", timeout=0.05)
        assert (await box.run("readlink /proc/self/ns/mnt")).stdout == place.stdout


@pytest.mark.parametrize("option", ["launcher=sh", "resume=5"])
async def test_what_needs_a_second_shell_is_refused_on_connecting(new_place, option):
    assert REASON in await refusal(Unsupported, f"{new_place}&{option}")


@pytest.mark.slow
@pytest.mark.matrix
async def test_docker_run_without_python_is_refused(docker):
    text = target(*docker.command, "run", "--rm", "-i", "--network=none", IMAGE)
    assert REASON in await refusal(Unsupported, text)


async def break_the_connection(box, pid_file):
    async with box.spawn("echo started; exec sleep 600") as process:
        await process.stdout.readline()
        os.killpg(int(pid_file.read_text()), signal.SIGKILL)
        with pytest.raises(ConnectionLost):
            await process.wait()


async def test_a_new_place_does_not_pass_for_the_old_one(tmp_path):
    need_root()
    record = ["sh", "-c", f'echo $$ >{tmp_path}/pid; exec "$@"', "-"]
    async with sandline.connect(target(*record, *NEW_PLACES["pids"])) as box:
        await break_the_connection(box, tmp_path / "pid")
        with pytest.raises(ConnectFailed, match=REASON):
            await box.run(f"touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_the_manuals_example_runs(tmp_path):
    (example,) = test_docs.examples("docs/exec.md")
    test_docs.test_an_example_runs(example, tmp_path)


async def test_a_program_that_has_stopped_itself_as_nsenter_does_is_let_finish(tmp_path):
    async with open_local_shell(["sh", "-c", f"echo $$; kill -STOP $$; >{tmp_path}/done"]) as shell:
        pid = int(await shell.stdout.read(100))
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
    assert (tmp_path / "done").exists()
