"""Logging in as the user's own `ssh` would."""

import shutil
import socket
import subprocess
import sys
from functools import partial

import asyncssh
import pytest

import sandline
from tests.support import sshd
from tests.support.plugins import assert_one_line, sandline_cli
from tests.support.programs import need


@pytest.fixture(autouse=True)
def dot_ssh(tmp_path, monkeypatch):
    """An empty ~/.ssh, and no agent."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh"


@pytest.fixture
def address(server, dot_ssh):
    """Of a host whose key is known."""
    shutil.copy(server.directory / "known_hosts", dot_ssh)
    return f"127.0.0.1:{server.port}"


@pytest.fixture
def agent(server, monkeypatch):
    with sshd.agent(server.directory / "agent.sock") as path:
        monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
        subprocess.run([need("ssh-add"), "-q", server.identity], check=True)
        yield


async def who(target, via=None, **options):
    async with sandline.connect(target, via=via, options=options) as box:
        return (await box.run("echo $USER", check=True)).stdout.decode().strip()


@pytest.fixture(params=["asyncssh", "openssh"])
def either(request):
    """`who`, with each client."""
    return partial(who, client=request.param)


def lock(server, path):
    key = asyncssh.read_private_key(server.identity)
    key.write_private_key(path, passphrase="open sesame", rounds=1, ignore_few_rounds=True)
    key.write_public_key(f"{path}.pub")
    path.chmod(0o600)


async def test_the_usual_key_file(either, server, address, dot_ssh):
    shutil.copy(server.identity, dot_ssh / "id_ed25519")
    assert await either(f"ssh://dash@{address}") == "dash"


async def test_the_agent(address, agent):
    assert await who(f"ssh://dash@{address}") == "dash"


async def test_a_locked_key_that_the_agent_holds(server, address, agent, tmp_path):
    lock(server, tmp_path / "key")
    assert await who(f"ssh://dash@{address}", identity=tmp_path / "key") == "dash"


async def test_a_locked_key_needs_its_passphrase(either, server, address, tmp_path):
    lock(server, tmp_path / "key")
    target = f"ssh://dash@{address}?identity=~/key"
    for options in ({}, {"passphrase": "wrong"}):
        with pytest.raises(sandline.ConnectFailed, match=r"key is locked: ssh-add"):
            await either(target, **options)
    assert await either(target, passphrase="open sesame") == "dash"


async def test_passwords(either, address, monkeypatch):
    assert await either(f"ssh://dash@{address}", password=sshd.PASSWORD) == "dash"
    assert await either(f"ssh://dash:pa%20ss%40word@{address}") == "dash"
    with pytest.raises(sandline.ConnectFailed, match="refused the login") as caught:
        await either(f"ssh://dash:hunter2@{address}")
    assert "hunter2" not in str(caught.value)
    monkeypatch.setenv("SANDLINE_SSH_PASSWORD", sshd.PASSWORD)
    assert await either(f"ssh://dash@{address}") == "dash"


async def test_ipv6(server):
    try:
        socket.create_connection(("::1", server.port)).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    assert await who(server.target().replace("127.0.0.1", "[::1]")) == "bash"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_an_alias_behind_jump_hosts(either, server, address, dot_ssh, proxy, newline):
    config = f"""
        Host Work
            HostName 127.0.0.1
            Port {server.port}
            User dash
            ProxyJump Gate,bash@{address}
            RequestTTY force
        Host Gate
            HostName=127.0.0.1
            Port {proxy.port}
            User bash
        Host *
            IdentityFile ~/.ssh/absent
            IdentityFile {server.identity}
            UserKnownHostsFile ~/.ssh/absent ~/.ssh/known_hosts
    """
    (dot_ssh / "config").write_text(config, newline=newline)
    assert await either("ssh://Work") == "dash"
    assert proxy.connections == 1


async def test_a_proxy_command(server, address, dot_ssh):
    (dot_ssh / "config").write_text(
        f"Host far\n HostName 127.0.0.1\n Port {server.port}\n"
        f" ProxyCommand {need('busybox')} nc %h $((%p)) 2>/dev/null\n"
    )
    assert await who("ssh://dash@far", identity=server.identity) == "dash"


async def test_jump_hosts_in_a_circle_are_refused(dot_ssh):
    (dot_ssh / "config").write_text("Host *\n HostName 127.0.0.1\n ProxyJump gate\n")
    with pytest.raises(sandline.InvalidRequest, match="forms a loop"):
        await who("ssh://gate")


async def test_through_another_sandbox(either, server):
    assert await either(server.target("dash"), via=server.target("bash")) == "dash"
    with pytest.raises(sandline.ConnectFailed, match=r"via sandbox cannot reach 127\.0\.0\.1:1"):
        await either(server.target(port=1), via="local")


async def test_an_unknown_host_key_is_refused_until_accepted(either, server, dot_ssh):
    target = f"ssh://dash@127.0.0.1:{server.port}?identity={server.identity}"
    ending = "\n" if either.keywords["client"] == "openssh" else ""  # ssh 9.2 would add none
    (dot_ssh / "known_hosts").write_text("a line that makes no sense" + ending)
    with pytest.raises(sandline.ConnectFailed, match=r"(SHA256:|No ED25519).*host_keys=accept-new"):
        await either(target)
    assert await either(target, host_keys="accept-new") == "dash"
    assert await either(target) == "dash"
    stock = [need("ssh"), "-F/dev/null", f"-oUserKnownHostsFile={dot_ssh}/known_hosts"]
    stock += ["-oBatchMode=yes", f"-i{server.identity}", f"-p{server.port}", "dash@127.0.0.1"]
    assert subprocess.run([*stock, "true"], stdin=subprocess.DEVNULL).returncode == 0


async def test_the_configs_host_key_policy_applies_unless_overridden(either, server, dot_ssh):
    (dot_ssh / "config").write_text("StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n")
    target = f"ssh://dash@127.0.0.1:{server.port}?identity={server.identity}"
    assert await either(target) == "dash"
    with pytest.raises(sandline.ConnectFailed, match="host key"):
        await either(target, host_keys="strict")


@pytest.mark.parametrize("algorithm", ["ssh-ed25519", "ecdsa-sha2-nistp256"])
def test_a_changed_host_key_is_refused_even_with_accept_new(server, dot_ssh, algorithm):
    other = asyncssh.generate_private_key(algorithm).export_public_key().decode()
    (dot_ssh / "known_hosts").write_text(entry := f"[127.0.0.1]:{server.port} {other}")
    target = f"ssh://dash@127.0.0.1:{server.port}?host_keys=accept-new"
    assert_one_line(sandline_cli("run", "--on", target, "true"), "has changed", "ssh-keygen -R")
    assert (dot_ssh / "known_hosts").read_text() == entry


def test_a_refused_or_unusable_key_gets_one_line(address, tmp_path):
    sshd.write_key(tmp_path / "other")
    for name, words in {"other": ["refused the login as 'dash'"], "no": ["No such file"]}.items():
        target = f"ssh://dash@{address}?identity={tmp_path / name}"
        assert_one_line(sandline_cli("run", "--on", target, "true"), str(tmp_path / name), *words)


async def test_a_host_that_never_answers(either, server):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        port = mute.getsockname()[1]
        with pytest.raises(sandline.ConnectFailed, match=r"did not answer.*connect_timeout"):
            await either(server.target(port=port), connect_timeout=0.5)


async def test_an_account_that_cannot_run_commands_says_what_it_printed(either):
    with (
        sshd.openssh("ForceCommand echo This account is disabled") as server,
        pytest.raises(sandline.ConnectFailed, match="This account is disabled"),
    ):
        await either(server.target("dash"))


async def test_a_config_as_people_write_it(either, server, dot_ssh):
    shutil.copy(server.directory / "known_hosts", dot_ssh / "keys #1 127.0.0.1")
    config = f"""Host other # Bob's box
            Port 1
        Host box # mine
            HostName 127.0.0.1
            Port {server.port} # not 22
            User dash
            ServerAliveInterval 1m
            IdentityFile {server.identity}
            UserKnownHostsFile "~/.ssh/keys #1 %h"
    """
    (dot_ssh / "config").write_text(config, encoding="utf-8-sig")
    assert await either("ssh://box") == "dash"


async def test_a_mistake_in_the_config_is_located(dot_ssh):
    (dot_ssh / "config").write_text("\nPort many\n")
    with pytest.raises(sandline.InvalidRequest, match=r"\.ssh/config line 2"):
        await who("ssh://127.0.0.1:1")


@pytest.mark.parametrize("login", ["x$(touch%20ran)", "a;touch%20ran@x", "-oX"])
async def test_a_name_never_reaches_a_shell_as_code(dot_ssh, monkeypatch, login):
    monkeypatch.chdir(dot_ssh)
    (dot_ssh / "config").write_text("ProxyCommand true %h %r\n")
    with pytest.raises(sandline.InvalidRequest, match="name"):
        await who(f"ssh://{login}")
    assert not (dot_ssh / "ran").exists()


async def test_no_config_lets_a_changed_key_have_the_password(either, server, dot_ssh):
    other = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    (dot_ssh / "known_hosts").write_text(f"[127.0.0.1]:{server.port} {other}")
    (dot_ssh / "config").write_text("StrictHostKeyChecking no\n")
    with pytest.raises(sandline.ConnectFailed, match="has changed"):
        await either(f"ssh://dash@127.0.0.1:{server.port}", password=sshd.PASSWORD)


async def test_a_jump_host_never_gets_the_password(either, server, address, dot_ssh):
    (dot_ssh / "config").write_text(f"Host box\n HostName 127.0.0.1\n ProxyJump bash@{address}\n")
    with pytest.raises(sandline.ConnectFailed, match="bash"):
        await either(f"ssh://dash@box:{server.port}", password=sshd.PASSWORD)


async def test_send_env_never_sends_our_secrets(dot_ssh, monkeypatch):
    monkeypatch.setenv("SANDLINE_SSH_PASSPHRASE", "open sesame")
    (dot_ssh / "config").write_text("SendEnv SANDLINE_*\n")
    with sshd.openssh("AcceptEnv *") as server:
        target = server.target().removesuffix("&config=/dev/null")
        async with sandline.connect(target) as box:
            assert b"sesame" not in (await box.run("env")).stdout
        with pytest.raises(sandline.ConnectFailed, match="SendEnv"):
            await who(target, client="openssh")


async def test_the_master_of_a_host_behind_a_jump(server, address, dot_ssh):
    """In newer versions of OpenSSH, %C covers the jump host."""
    (config := dot_ssh / "config").write_text(
        f"Host box\nProxyJump jump\nControlPath {server.directory}/%C\n"
        f"Host jump\nIdentityFile {server.identity}\n"
        f"Host *\nHostName 127.0.0.1\nPort {server.port}\nUser dash\n"
        f"UserKnownHostsFile {dot_ssh}/known_hosts\n"
    )
    command = [need("ssh"), "-MF", config, "-i", server.identity, "box", "echo; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as master:
        master.stdout.readline()
        assert await who("ssh://box") == "dash"


def test_the_ssh_of_a_killed_client_gives_up_on_a_silent_host():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        target = f"ssh://127.0.0.1:{silent.getsockname()[1]}?client=openssh&connect_timeout=2"
        program = f"import sandline.sync; sandline.sync.connect({target!r}).__enter__()"
        with subprocess.Popen([sys.executable, "-c", program]) as client:
            connection = silent.accept()[0]
            client.kill()
        with connection:
            connection.settimeout(10)
            while connection.recv(1000):
                pass


async def test_connect_to_keeps_the_name_for_the_host_key(either, server, dot_ssh):
    (dot_ssh / "known_hosts").write_text(f"box.invalid {server.host_key}")
    options = {"identity": server.identity, "connect_to": f"127.0.0.1:{server.port}"}
    assert await either("ssh://dash@box.invalid", **options) == "dash"


async def test_nothing_listening(either, server):
    with pytest.raises(sandline.ConnectFailed, match="Connection refused"):
        await either(server.target(port=1))


async def test_each_client_names_what_it_lacks(server, dot_ssh, monkeypatch):
    (dot_ssh / "config").write_text("RevokedHostKeys /dev/null\n")
    with pytest.raises(sandline.ConnectFailed, match=r"RevokedHostKeys.*use client=openssh"):
        await who(f"ssh://127.0.0.1:{server.port}", client="asyncssh")
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(sandline.Unsupported, match="install OpenSSH"):
        await who(server.target(), client="openssh")
