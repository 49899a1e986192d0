"""Mounts, roots, and what is said when a namespace cannot be made."""

import os
import struct
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

import sandline
from sandline import ConnectFailed, InvalidRequest
from tests.support.containers import refusal
from tests.support.programs import need


async def test_mounts_are_read_only_unless_said(tmp_path):
    for name in ("same", "moved", "a:b"):
        (tmp_path / name).mkdir()
    (tmp_path / "moved/inner").mkdir()
    (tmp_path / "file").write_text("text")
    mounts = [
        {"source": tmp_path / "a:b", "destination": "/data/inner", "writable": True},
        *(tmp_path / "same", f"{tmp_path}/moved:/data", f"{tmp_path}/file:/file:rw"),
    ]
    async with sandline.connect("namespace:", options={"mount": mounts}) as box:
        for directory in (tmp_path / "same", "/data", "/"):
            assert b"Read-only" in (await box.run("touch new", cwd=directory)).stderr
        await box.run("cat /file >/data/inner/copy; printf ! >>/file", check=True)
    assert (tmp_path / "a:b/copy").read_text() == "text"
    assert (tmp_path / "file").read_text() == "text!"


async def test_paths_may_be_relative_under_the_home_or_odd(tmp_path, monkeypatch):
    odd = tmp_path / "--it's é\n$x"
    odd.mkdir()
    (tmp_path / "link").symlink_to(odd)
    (odd / "f").write_text("found")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for path in (quote(str(odd)), "/~/link/", f"{tmp_path}/./link"):
        async with sandline.connect(f"namespace:{path}?mount=link:/a&mount=~/link:/b") as box:
            assert (await box.run("cat f /a/f /b/f")).stdout == b"found" * 3


@pytest.mark.parametrize("own_root", [False, True])
async def test_a_private_root_is_writable_by_root_and_discarded(root, own_root):
    before = sorted(root.rglob("*"))
    options = {"private_root": True, "root": root if own_root else None}
    for _ in range(2):
        async with sandline.connect("namespace:", options=options) as box:
            script = "mkdir /logs /tests /solution && touch ~/f && id -un && echo ~"
            assert (await box.run(script, check=True)).stdout == b"root\n/root\n"
            await box.write_file("/logs/verifier/reward.txt", "1")
            await box.upload(root / "etc", "/tests")
            assert (await box.run("ls /tests")).stdout == b"group\npasswd\n"
            assert ((await box.run("[ -w /etc/passwd ]")).returncode == 0) == own_root
    assert sorted(root.rglob("*")) == before


async def test_a_private_root_is_declared_unless_the_workspace_is_the_hosts(workspace):
    for target, declared in [
        ("namespace:?private_root", True),
        ("namespace:", False),
        (f"namespace:{workspace}?private_root", False),
    ]:
        async with sandline.connect(target) as box:
            assert ("private_root" in box.capabilities) == declared


async def test_a_root_of_ones_own_replaces_the_hosts_and_is_left_untouched(root, workspace):
    before = sorted(root.rglob("*"))
    async with sandline.connect(f"namespace:{workspace}?root={root}&network") as box:
        assert (await box.run("readlink /bin/sh; ls /usr")).stdout == b"busybox\n"
        assert b"Read-only" in (await box.run("touch /bin/new")).stderr
        await box.write_file("out", "made")
    assert (workspace / "out").read_text() == "made"
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("link", ["/run/dns/stub", "../run/dns/stub", "../../../var/run/stub"])
async def test_a_roots_resolver_may_be_a_link(root, link):
    (root / "var").mkdir(exist_ok=True)
    (root / "var/run").symlink_to("/run")
    (root / "etc/resolv.conf").symlink_to(link)
    hosts = Path("/etc/resolv.conf")
    async with sandline.connect(f"namespace:?root={root}&network") as box:
        seen = (await box.run(["cat", str(hosts)])).stdout
    assert seen == (hosts.read_bytes() if hosts.exists() else b"")


async def test_a_resolver_that_links_to_itself_is_named(root):
    (root / "etc/resolv.conf").symlink_to("resolv.conf")
    assert "loop of links" in await refusal(ConnectFailed, f"namespace:?root={root}&network")


@pytest.mark.parametrize(
    ("target", "kind", "words"),
    [
        ("namespace://host/dir", InvalidRequest, "write namespace:/dir"),
        ("namespace:/", ConnectFailed, "would hide nothing"),
        ("namespace:{}/absent", ConnectFailed, "absent' as the workspace (No such file"),
        ("namespace:{}/new%0Aline", ConnectFailed, "new\\nline"),
        ("namespace:{}/text", ConnectFailed, "name a directory"),
        ("namespace:?netwrok", InvalidRequest, "did you mean 'network'"),
        ("namespace:?mount=", InvalidRequest, "cannot be empty"),
        ("namespace:?mount={}:relative", InvalidRequest, "SOURCE:/DESTINATION"),
        ("namespace:?mount={}:/a:wr", InvalidRequest, "SOURCE:/DESTINATION"),
        ("namespace:?mount={}/absent", ConnectFailed, "absent' as a mount"),
        ("namespace:?mount={}:/", ConnectFailed, "use the option root"),
        ("namespace:?mount={}:/usr/absent", ConnectFailed, "a mount point is missing"),
        ("namespace:?root={}/absent", ConnectFailed, "absent' as the root"),
        ("namespace:?root={}/empty", ConnectFailed, "its root has no sh"),
        ("namespace:?seccomp={}/absent", InvalidRequest, "cannot read the seccomp filter"),
        ("namespace:?seccomp={}/empty", InvalidRequest, "cannot read the seccomp filter"),
        ("namespace:?seccomp={}/text", InvalidRequest, "not a compiled BPF program"),
        ("namespace:?seccomp={}/nothing", InvalidRequest, "not a compiled BPF program"),
        ("namespace:?seccomp={}/large", InvalidRequest, "not a compiled BPF program"),
        ("namespace:?seccomp={}/aligned", ConnectFailed, "the kernel refused the seccomp filter"),
        ("namespace:?seccomp={}/fatal", ConnectFailed, "lets a shell run"),
    ],
)
async def test_a_mistake_is_named(tmp_path, target, kind, words):
    (tmp_path / "empty").mkdir()
    files = {"text": b'{"a": 1}\n', "nothing": b"", "large": bytes(40_000), "aligned": b"12345678"}
    for name, content in (files | {"fatal": struct.pack("HBBI", 6, 0, 0, 1 << 31)}).items():
        (tmp_path / name).write_bytes(content)
    assert words in await refusal(kind, target.format(tmp_path))


async def test_missing_bubblewrap_is_named(root, monkeypatch):
    monkeypatch.setenv("PATH", str(root / "bin"))
    assert "apt install bubblewrap" in await refusal(ConnectFailed, "namespace:")


def test_missing_user_namespaces_are_named():
    without = [need("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    command = [os.path.join(os.path.dirname(sys.executable), "sandline"), "run", "--on"]
    result = subprocess.run([*without, *command, "namespace:", "true"], capture_output=True)
    assert result.returncode == 125
    assert b"user namespaces are not available" in result.stderr
    assert result.stderr.count(b"\n") == 1


async def test_an_ordinary_user_owns_what_it_makes(server):
    async with sandline.connect("namespace:/~?private_root", via=server.target()) as box:
        assert (await box.run("mkdir /logs && touch made && id -u")).stdout == b"0\n"
        async with box.spawn("tty", terminal=(80, 24)) as process:
            assert (await process.stdout.read()).startswith(b"/dev/pts/")
    owner = (server.home() / "made").stat().st_uid
    (server.home() / "made").unlink()
    assert owner == server.home().stat().st_uid != 0
