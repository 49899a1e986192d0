"""What a session promises beyond the contract."""

import asyncio
import os
import shutil

import pytest

import sandline
from tests.support.processes import is_alive, until
from tests.support.programs import need, need_root


@pytest.fixture(params=["bash", "dash"])
async def box(request, tmp_path, monkeypatch):
    if request.param == "dash":
        for tool in ("cat", "env", "grep", "id", "sh", "sleep", "yes"):
            (tmp_path / tool).symlink_to(shutil.which(tool))
        monkeypatch.setenv("PATH", str(tmp_path))
    async with sandline.connect(f"local:{tmp_path}") as opened:
        yield opened


@pytest.fixture
async def shell(box):
    async with box.session() as opened:
        await opened.run("kept=yes")
        yield opened


async def is_intact(shell):
    return (await shell.run("echo $kept", timeout=30)).stdout == b"yes\n"


async def test_it_adds_nothing_to_the_streams(shell):
    result = await shell.run("sleep 0 & wait; cat <<END\n! é\t!!\nEND")
    assert (result.stdout.decode(), result.stderr) == ("! é\t!!\n", b"")


@pytest.mark.parametrize(
    "stuck", ["read x <fifo", "read x <>fifo", "sleep 300 & wait", "x=$(sleep 300)"]
)
async def test_a_blocked_builtin_is_interrupted(shell, tmp_path, stuck):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(sandline.CommandTimeout):
        await shell.run(f"{stuck}; kept=no", timeout=0.3)
    assert await is_intact(shell)


async def test_a_cancellation_at_any_moment_leaves_it_usable(shell):
    for delay in range(12):
        call = asyncio.create_task(shell.run("sleep 0.003; :"))
        await asyncio.sleep(delay / 1000)
        call.cancel()
        await asyncio.wait([call])
        assert await is_intact(shell)


async def test_too_much_output_ends_that_command_alone(shell):
    with pytest.raises(sandline.OutputLimitExceeded):
        await shell.run("yes", max_output=10)
    assert await is_intact(shell)


async def test_set_e_spares_what_a_shell_spares(shell):
    await shell.run("set -eu")
    for command in ("[ -f nope ] && echo y", "! true"):
        assert (await shell.run(command)).returncode == 1
    assert await is_intact(shell)


@pytest.mark.parametrize("odd", ["IFS=0123456789", "unset -f sl_return sl_disarm"])
async def test_the_status_stays_true(shell, odd):
    await asyncio.wait_for(shell.run(odd), 10)
    for status in (12, 0, 1):
        assert (await asyncio.wait_for(shell.run(f"(exit {status})"), 10)).returncode == status


@pytest.mark.parametrize("cut", ["true &&", "true | # more", "f()", "true ||\n"])
async def test_an_unfinished_command_is_an_error(shell, cut):
    assert (await shell.run(cut)).returncode == 2


async def test_a_large_here_document_arrives_whole(shell):
    text = ("x" * 99 + "\n") * 3000
    assert (await shell.run(f"cat <<'END'\n{text}END")).stdout.decode() == text


async def test_concurrent_calls_take_turns(shell):
    results = await asyncio.gather(*(shell.run("echo $((n += 1))") for _ in range(5)))
    assert [int(result.stdout) for result in results] == [1, 2, 3, 4, 5]


@pytest.mark.slow
async def test_a_shell_that_cannot_be_interrupted_is_killed_and_says_so(shell):
    with pytest.raises(sandline.CommandTimeout):
        await shell.run("trap '' PROF; while :; do :; done", timeout=0.2)
    with pytest.raises(sandline.SessionClosed):
        await shell.run("true")


async def test_end_processes_ends_it(box, shell):
    pid = (await shell.run("echo $$")).stdout
    await box.end_processes()
    assert not is_alive(pid)
    await until(lambda: shell.closed)


async def test_it_can_be_another_users(box):
    need_root()
    async with box.session(user="nobody", cwd="/", env={"PATH": os.defpath}) as shell:
        assert (await shell.run("id -un")).stdout == b"nobody\n"


async def test_pkill_on_a_word_of_the_command_misses_it():
    need("bwrap")
    async with sandline.connect("namespace:") as box, box.session() as shell:
        await shell.run("kept=yes; sleep 300 &")
        assert (await shell.run("pkill -9 -f sleep; pkill -9 -f kept; echo on")).stdout == b"on\n"
        assert await is_intact(shell)
        with pytest.raises(sandline.SessionClosed, match="unknown"):
            await shell.run("kill -9 -1; echo lost")


async def test_a_lost_link_is_never_mended_in_silence(server, proxy):
    async with sandline.connect(server.target(port=proxy.port)) as box, box.session() as shell:
        proxy.cut()
        await until(lambda: shell.closed)
        with pytest.raises(sandline.SessionClosed, match="connection was lost"):
            await shell.run("true")
