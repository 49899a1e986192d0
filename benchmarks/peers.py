"""The other ways to reach an SSH server, each connected once and used as its docs advise."""

import asyncio
import functools
import subprocess
from contextlib import asynccontextmanager
from types import SimpleNamespace

import asyncssh
import fabric

import sandline

AS_SANDLINE_TUNES_IT = {"encryption_algs": "aes128-gcm@openssh.com", "window": 4 << 20}


async def program(*argv, input=None):
    pipes = {"stdin": subprocess.DEVNULL if input is None else subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        *argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **pipes
    )
    stdout, stderr = await process.communicate(input)
    assert process.returncode == 0, stderr
    return stdout


@asynccontextmanager
async def connected(server, port):
    """Everyone logs in to the same account, whose shell is bash with no start-up file."""
    (server.home() / ".bashrc").unlink(missing_ok=True)
    key, known_hosts = str(server.identity), str(server.directory / "known_hosts")
    options = ["-F/dev/null", f"-i{key}", f"-oPort={port}", f"-oUserKnownHostsFile={known_hosts}"]
    options.append(f"-oControlPath={server.directory}/master-{port}")
    login = "bash@127.0.0.1"
    paramiko = {"key_filename": key, "allow_agent": False, "look_for_keys": False}
    account = {"username": "bash", "client_keys": [key], "known_hosts": known_hosts, "config": None}
    dial = functools.partial(asyncssh.connect, "127.0.0.1", port, **account)

    def scp(source, to):
        return program("scp", *options, "-qr", source, f"{login}:{to}")

    def tar(source, to):
        unpack = ["ssh", *options, login, f"mkdir {to} && tar -xf - -C {to}"]
        return program("sh", "-c", 'tar -cf - -C "$0" . | "$@"', source, *unpack)

    with (
        subprocess.Popen(
            ["ssh", *options, "-M", login, "echo; cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as master,
        fabric.Connection("127.0.0.1", "bash", port, connect_kwargs=paramiko) as fab,
    ):
        master.stdout.readline()
        async with (
            sandline.connect(server.target(port=port)) as box,
            dial() as plain,
            dial(**AS_SANDLINE_TUNES_IT) as tuned,
            plain.start_sftp_client() as sftp,
        ):
            yield SimpleNamespace(
                target=server.target(port=port),
                box=box,
                dial=dial,
                asyncssh=plain,
                connections={"asyncssh": plain, "tuned asyncssh": tuned},
                sftp=sftp,
                fabric=fab,
                ssh=lambda command, **more: program("ssh", *options, login, command, **more),
                control=lambda *words: program("ssh", *options, "-O", *words, login),
                copiers={"scp -r": scp, "tar into ssh": tar},
                home=server.home(),
            )
