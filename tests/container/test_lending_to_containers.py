"""The interpreter that a new container is lent."""

import subprocess

import pytest

import sandline
from tests.container.support import sh, write_project
from tests.support.containers import IMAGE
from tests.support.lending import ACCOUNTS, assert_works, is_lent

pytestmark = pytest.mark.slow


@pytest.fixture(params=["container", "project"])
def target(request, engine, tmp_path):
    if request.param == "container":
        return engine.new()
    return engine.project(f"file={write_project(tmp_path, main={})}")


@pytest.mark.both_engines
async def test_any_user_can_run_it_and_it_leaves_nothing_in_the_image(engine, target):
    async with sandline.connect(target) as box:
        for name, line in ACCOUNTS.items():
            await sh(box, f"cat >>/etc/{name}", input=line)
        await assert_works(box)
        await assert_works(box, user="nobody")
        changes = engine("diff", engine("ps", "--quiet", "--filter=label=sandline.sandbox"))
        assert "/etc/passwd" in changes
        assert "/dev" not in changes


@pytest.mark.both_engines
async def test_an_engine_that_cannot_see_our_files_does_without(
    engine, target, tmp_path, monkeypatch
):
    if engine.brand == "podman" and target.startswith("compose"):
        pytest.skip("Compose reaches Podman through a server that Sandline starts on this machine")
    (cache := tmp_path / "cache").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    subprocess.run(
        engine.inside("mount", "-t", "tmpfs", "-o", "mode=755", "none", cache), check=True
    )
    try:
        async with sandline.connect(target) as box:
            assert not await is_lent(box)
        assert list(cache.glob("sandline/*/python"))
        assert subprocess.check_output(engine.inside("ls", "-A", cache)) == b""
    finally:
        subprocess.run(engine.inside("umount", cache), check=True)


async def test_it_is_not_offered_to_a_daemon_on_another_machine(docker, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "tcp://127.0.0.1:1")  # the fixture's command overrides it
    async with sandline.connect(docker.new()) as box:
        assert not await is_lent(box)


async def test_it_is_not_lent_to_the_sh_launcher_or_through_via(engine):
    for query, via in [("&launcher=sh", None), ("", "local")]:
        async with sandline.connect(engine.new(f"image={IMAGE}{query}"), via=via) as box:
            assert not await is_lent(box)


async def test_only_a_main_service_that_cannot_remount_it_has_it(engine, tmp_path):
    file = write_project(tmp_path, main={}, admin={"cap_add": ["SYS_ADMIN"]})
    target = engine.project(f"file={file}&writable_mounts=false")
    async with sandline.connect(target) as box, sandline.connect(box.services["admin"]) as other:
        assert (await is_lent(box), await is_lent(other)) == (True, False)
    async with sandline.connect(f"{target}&service=admin") as box:
        assert not await is_lent(box)
