"""OpenSSH's clients, rsync and git, through `serve` into a namespace."""

import asyncio
import hashlib
import os
import random
import subprocess

import pytest

import sandline
from tests.support.processes import until
from tests.support.programs import need
from tests.support.serve import HOST, run, started, succeed
from tests.support.sshd import free_port, write_key

DATA = random.Random(1).randbytes(24 << 20)


@pytest.fixture
async def box(work):
    need("bwrap")
    async with sandline.connect(f"namespace:{work}") as opened:
        yield opened


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "tree"
    (root / "sub dir/empty").mkdir(parents=True)
    for name, content in {"big": DATA[: 3 << 20], "nothing": b"", "sub dir/-é $x": b"\r\n"}.items():
        (root / name).write_bytes(content)
        os.utime(root / name, (1_000_000_000, 1_000_000_000))
    (root / "big").chmod(0o750)
    return root


def digest(data):
    return hashlib.sha256(data).hexdigest()


def snapshot(root):
    def describe(path):
        found = path.stat()
        return path.is_dir() or (digest(path.read_bytes()), found.st_mode, found.st_mtime)

    return {path.relative_to(root): describe(path) for path in root.rglob("*")}


async def test_ssh_carries_large_input_and_both_outputs_and_the_status(served):
    result = await run(served.ssh("tee copy; cat copy >&2; exit 7"), DATA)
    assert result.returncode == 7
    assert digest(result.stdout) == digest(result.stderr) == digest(DATA)


async def test_ssh_gets_the_status_of_a_command_that_leaves_its_input_unread(served):
    result = await run(served.ssh("dd bs=5 count=1 status=none; exit 3"), DATA)
    assert (result.returncode, result.stdout, result.stderr) == (3, DATA[:5], b"")


async def test_ssh_with_no_command_gets_a_shell(served, work):
    assert await succeed(served.ssh(flags=["-T"]), b"pwd\n") == f"{work}\n".encode()
    result = await run(served.ssh(flags=["-tt"]), b"test -t 0 && exit 9\n")
    assert result.returncode == 9


async def test_a_slow_reader_of_a_terminal_gets_every_line(served):
    count, received = 700_000, bytearray()  # more than the windows and buffers on the way hold
    async with started(served.ssh(f"seq {count}; exit 4", flags=["-tt"])) as ssh:
        while chunk := await ssh.stdout.read(16384):
            received += chunk
            await asyncio.sleep(0.005)
        assert await ssh.wait() == 4
    assert digest(received) == digest(b"".join(b"%d\r\n" % (n + 1) for n in range(count)))


async def test_a_shared_connection_is_reused_after_a_timeout(served, box, tmp_path):
    shared = ["-S", "control"]
    async with started(served.ssh(flags=[*shared, "-M", "-N"]), cwd=tmp_path):
        await until((tmp_path / "control").exists)
        stuck = served.ssh("echo $$; exec sleep 300", flags=shared)
        async with started(stuck, cwd=tmp_path) as ssh:
            pid = int(await ssh.stdout.readline())
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(ssh.wait(), 0.2)
        await box.run(f"while kill -0 {pid}; do sleep 0.05; done", timeout=30)
        # With no key, only the shared connection can carry this.
        again = served.ssh("echo again", flags=shared, identity="missing")
        assert await succeed(again, cwd=tmp_path) == b"again\n"


@pytest.mark.parametrize("protocol", [[], ["-O"]], ids=["sftp", "legacy"])
async def test_scp_copies_a_tree_both_ways(served, work, tree, protocol):
    scp = [need("scp"), *served.options(), *protocol, "-rp"]
    await succeed([*scp, tree, f"{HOST}:there"])
    await succeed([*scp, f"{HOST}:there", tree.with_name("back")])
    assert snapshot(tree) == snapshot(work / "there") == snapshot(tree.with_name("back"))


async def test_scp_replaces_a_longer_file_and_reports_a_missing_directory(served, work, tree):
    scp = [need("scp"), *served.options(), tree / "big"]
    (work / "f").write_bytes(DATA[::-1])
    await succeed([*scp, f"{HOST}:~/f"])
    assert digest((work / "f").read_bytes()) == digest(DATA[: 3 << 20])
    result = await run([*scp, f"{HOST}:missing/f"])
    assert result.returncode == 1
    assert b"No such file" in result.stderr
    assert os.listdir(work) == ["f"]


async def test_sftp_runs_a_batch(served, work, tree):
    (work / "resumed").write_bytes(DATA[:100_000])
    batch = """
        mkdir d
        put -p big d/a
        reput big resumed
        rename d/a d/b
        cp d/b d/c
        ln -s b d/link
        ln d/b d/hard
        chmod 640 d/b
        get d/link fetched
        rm d/hard
        mkdir gone
        rmdir gone
        df
        cd d
        pwd
        ls -l
    """
    sftp = [need("sftp"), *served.options(), "-b", "-", HOST]
    said = (await succeed(sftp, batch.encode(), cwd=tree)).decode()
    assert f"Remote working directory: {work}/d\n" in said
    assert any(line.startswith("-rw-r-----") and line.endswith(" b") for line in said.split("\n"))
    assert sorted(os.listdir(work / "d")) == ["b", "c", "link"]
    for path in (work / "resumed", work / "d/b", work / "d/c", tree / "fetched"):
        assert digest(path.read_bytes()) == digest(DATA[: 3 << 20])


async def test_rsync_copies_a_tree_both_ways(served, work, tree):
    rsync = [need("rsync"), "-rlpt", "-e", served.remote_shell]
    await succeed([*rsync, f"{tree}/", f"{HOST}:there"])
    (tree / "big").write_bytes(DATA[1000 : 4 << 20])
    os.utime(tree / "big", (1, 1))
    await succeed([*rsync, f"{tree}/", f"{HOST}:there"])
    await succeed([*rsync, f"{HOST}:there/", tree.with_name("back")])
    assert snapshot(tree) == snapshot(work / "there") == snapshot(tree.with_name("back"))


async def test_git_pushes_and_clones(served, work, tree):
    env = {"PATH": os.environ["PATH"], "GIT_SSH_COMMAND": served.remote_shell}
    git = [need("git"), "-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    subprocess.run([*git, "init", "-q", "--bare", "-b", "main", work / "repo"], check=True, env=env)
    for words in (
        ["init", "-b", "main"],
        ["add", "."],
        ["commit", "-m", "First"],
        ["push", f"{HOST}:repo", "main"],
        ["clone", f"{HOST}:repo", "../clone"],
    ):
        await succeed([*git, *words], cwd=tree, env=env)
    assert digest((tree.parent / "clone/big").read_bytes()) == digest(DATA[: 3 << 20])


async def test_an_unlisted_key_and_a_password_are_refused(served, work, tmp_path):
    write_key(served.keys / "stranger")
    askpass = tmp_path / "askpass"
    askpass.write_text("#!/bin/sh\necho secret\n")
    askpass.chmod(0o755)
    env = {"SSH_ASKPASS": askpass, "SSH_ASKPASS_REQUIRE": "force"}
    by_password = ["-oBatchMode=no", "-oPreferredAuthentications=password,keyboard-interactive"]
    for settings in ({"identity": "stranger"}, {"flags": by_password}):
        result = await run(served.ssh("touch ran", **settings), env=env)
        assert result.returncode == 255
        assert b"Permission denied (publickey)." in result.stderr
    assert not os.listdir(work)


async def test_forwarding_is_refused(served, tmp_path):
    strict = ["-N", "-oExitOnForwardFailure=yes"]
    own_port = f"127.0.0.1:{served.port}"
    for flags in (
        ["-W", own_port],
        [*strict, "-R", f"127.0.0.1:{free_port()}:{own_port}"],
        [*strict, "-R", f"{tmp_path}/socket:{own_port}"],
    ):
        result = await run(served.ssh(flags=flags))
        assert (result.returncode, result.stdout) == (255, b"")
        assert b"forwarding failed" in result.stderr
    assert not (tmp_path / "socket").exists()
