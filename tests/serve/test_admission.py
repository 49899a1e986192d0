"""Keys, limits on logging in, and the command line."""

import asyncio
import re
import signal
import subprocess
import sys
from pathlib import Path

import asyncssh
import pytest

import sandline
from sandline_ssh import serve
from sandline_ssh._serve import server as server_module
from sandline_ssh._serve.keys import Grant, read_authorized_keys
from tests.support.processes import is_alive
from tests.support.serve import SANDLINE, make_keys, run, serve_command, serving, started, succeed
from tests.support.sshd import write_key

KEY = asyncssh.generate_private_key("ssh-ed25519")
LINE = KEY.export_public_key().decode().strip()


@pytest.mark.parametrize(
    "content",
    [
        LINE.encode(),
        f"\ufeff# ours\r\n\r\n  {LINE}\tme, é\r\n".encode(),
        f"{LINE} é\r\n".encode("utf-16"),
        f"{LINE} é\r".encode("latin-1"),
        f"no-port-forwarding,no-X11-forwarding,no-agent-forwarding {LINE}".encode(),
        f"restrict,pty {LINE}\nno-pty {LINE}".encode(),
    ],
    ids=["bare", "windows", "powershell", "latin-1", "options", "first-wins"],
)
def test_authorized_keys_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "keys").write_bytes(content)
    grant = Grant(terminal=True, forwarding=not content.startswith((b"no-port", b"restrict")))
    assert read_authorized_keys(tmp_path / "keys") == {KEY.public_data: grant}


REFUSED = {
    "line 2 .* option 'command'": f'{LINE}\ncommand="echo a b" {LINE}',
    "option 'from'": f'restrict,from="127.0.0.1" {LINE}',
    "option 'cert-authority'": f"cert-authority {LINE}",
    "option 'expiry-time'": f'expiry-time="20200101" {LINE}',
    "line 1 .* not a public key": LINE[:-9],
    "is not a public key": "hello there",
    "two keys": f"{LINE} me{LINE}",
    "private key": KEY.export_private_key().decode(),
    "ssh-keygen -i": KEY.export_public_key("rfc4716").decode(),
    "lists no key": "# nobody\n",
    "over 1 MiB": "#" * (2 << 20),
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_authorized_keys_that_would_not_be_honoured_are_refused(tmp_path, complaint):
    (tmp_path / "keys").write_text(REFUSED[complaint])
    with pytest.raises(sandline.InvalidRequest, match=complaint):
        read_authorized_keys(tmp_path / "keys")


async def test_each_login_sees_the_file_as_it_is_now(served, caplog):
    listed = served.keys / "authorized_keys"
    original = listed.read_text()
    for content in (LINE, f'command="true" {original}'):
        listed.write_text(content)
        with pytest.raises(asyncssh.PermissionDenied):
            await served.connect()
    assert "nobody can log in: line 1" in caplog.text

    listed.write_text(f"{LINE}\nrestrict {original}")
    async with served.connect() as client:
        assert (await client.run("true")).exit_status == 0
        with pytest.raises(asyncssh.ChannelOpenError, match="PTY"):
            await client.run("true", term_type="xterm")


async def test_a_certificate_signed_by_a_listed_key_is_refused(served):
    signer = asyncssh.read_private_key(served.keys / "client")
    with pytest.raises(asyncssh.PermissionDenied):
        await served.connect(client_keys=[(KEY, signer.generate_user_certificate(KEY, "me"))])


async def test_a_missing_host_key_is_made_private_and_then_kept(box, keys):
    files = make_keys(keys) | {"host_key": keys / "new/host_key"}
    async with serve(box, **files) as first:
        assert first.host == "127.0.0.1"
    assert files["host_key"].stat().st_mode & 0o777 == 0o600
    assert list((keys / "new").iterdir()) == [files["host_key"]]
    async with serve(box, **files) as second:
        assert second.host_key == first.host_key


async def test_bad_settings_are_refused_with_their_fix(box, served, keys):
    write_key(keys / "open")
    (keys / "open").chmod(0o644)
    for settings, complaint in [
        ({"host_key": keys / "open"}, "chmod 600"),
        ({"host_key": keys / "open.pub"}, "name a private key"),
        ({"host_key": keys / "open/below"}, "cannot create the host key"),
        ({"authorized_keys": keys / "missing"}, "No such file"),
        ({"port": served.port}, "Address already in use"),
        ({"port": 65536}, "0 to 65535"),
        ({"host": ""}, "host must be an address"),
        ({"login_timeout": 0}, "positive"),
        ({"keepalive": float("nan")}, "positive"),
    ]:
        with pytest.raises(sandline.InvalidRequest, match=complaint):
            await serve(
                box, **{"authorized_keys": keys / "authorized_keys"} | settings
            ).__aenter__()


async def _greeting(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    return await reader.readline(), reader, writer


async def test_a_connection_that_does_not_log_in_is_dropped(box, keys):
    async with serving(box, keys, login_timeout=0.2) as served:
        _, reader, writer = await _greeting(served.port)
        await asyncio.wait_for(reader.read(), 20)
        writer.close()
        assert reader.at_eof()


async def test_connections_yet_to_log_in_are_limited(served, client, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_LOGINS", 2)
    arrivals = [await _greeting(served.port) for _ in range(3)]
    assert [line[:4] for line, _, _ in arrivals] == [b"SSH-", b"SSH-", b""]
    assert (await client.run("true")).exit_status == 0
    for _, _, writer in arrivals:
        writer.close()


async def test_the_command_serves_until_a_signal_and_ends_what_runs(work, keys):
    with serve_command(f"local:{work}", keys) as (served, process):
        assert await succeed(served.ssh("pwd")) == f"{work}\n".encode()
        async with started(served.ssh("echo $$; exec sleep 300")) as ssh:
            pid = await ssh.stdout.readline()
            process.send_signal(signal.SIGTERM)
            assert await ssh.wait() == 255
        assert process.wait() == 143
        assert not is_alive(pid)


async def test_the_command_reports_bad_keys_in_one_line(tmp_path):
    flags = ["--on", "local", "--port", "0", "--authorized-keys", "no", "--host-key", "k"]
    result = await run([*SANDLINE, "serve", *flags], cwd=tmp_path)
    assert result.returncode == 125
    assert re.fullmatch(rb"sandline: cannot read the authorized keys 'no' .*\n", result.stderr)


def test_help_does_not_load_the_ssh_library():
    code = "import sys, sandline_ssh._serve.command; sys.exit('asyncssh' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_the_manuals_example_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/serve.md").read_text()
    (example,) = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    write_key(tmp_path / "id_ed25519")
    said = await succeed([sys.executable, "-c", example], cwd=tmp_path, env={"HOME": tmp_path})
    assert said == b"b'hello\\n'\n"
