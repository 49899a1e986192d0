"""Sandboxes made from an image: what they start with, and their limits."""

import secrets
from contextlib import nullcontext
from pathlib import Path

import pytest

import sandline
from sandline import ConnectFailed, InvalidRequest
from tests.container.support import sh, write_context
from tests.support.containers import IMAGE, refusal
from tests.support.processes import until
from tests.support.programs import need

slow = pytest.mark.slow
ZOMBIES = "grep -l '^State:.Z' /proc/[0-9]*/status"
DEVICES = "ip -o -4 address | cut -d' ' -f2"


async def test_the_images_settings_hold_and_its_entrypoint_is_not_run(engine, tmp_path):
    lines = ["ENV GREETING='a b'", "WORKDIR /srv", "USER nobody", 'ENTRYPOINT ["false"]']
    (tmp_path / "Dockerfile").write_text("\n".join([f"FROM {IMAGE}", *lines]))
    async with sandline.connect(engine.new(f"build={tmp_path}")) as box:
        assert await sh(box, 'echo "$GREETING $PWD $(id -un)"') == "a b /srv nobody"
        assert await sh(box, "id -un", user="root") == "root"
        assert box.capabilities >= {"terminal", "user", "link", "private_root", "disposable"}
        assert "snapshot" in box.capabilities
        assert await sh(box, DEVICES) == "lo"
        assert box.services == {}


async def test_limits_mounts_variables_and_a_network(engine, spy, tmp_path):
    (odd := tmp_path / 'a, "b"').mkdir()
    (odd / "given").write_text("text")
    secret = secrets.token_hex(8)
    env = {"PLAIN": f" {secret} #'\"$x ", "LINES": f"{secret}\r\nb\n", "HOME": "/tmp", "EMPTY": ""}
    options = {"env": env, "mount": [f"{odd}:/in", f"{odd}:/out:rw"]}
    target = spy.new(f"image={IMAGE}&memory=64M&cpus=0.5&pids=90&network")
    async with sandline.connect(target, options=options, directory="/new/place") as box:
        assert await sh(box, "pwd") == "/new/place"
        for name, value in env.items():
            assert (await box.run(f'printf %s "${{{name}?}}"')).stdout == value.encode()
        assert (await box.run("echo >/in/more")).returncode
        await sh(box, "cp /in/given /out/copy")
        assert "eth0" in await sh(box, DEVICES)
        names = (
            "memory.max cpu.max pids.max */memory.limit_in_bytes cpu/cpu.cfs_quota_us */pids.max"
        )
        limits = await sh(box, f"cat {names} 2>/dev/null; :", cwd="/sys/fs/cgroup")
        assert {str(64 << 20), "50000", "90"} <= set(limits.split())
    assert sorted(path.name for path in odd.iterdir()) == ["copy", "given"]
    assert secret not in spy.log.read_text()


async def test_only_a_kill_by_the_memory_limit_is_called_one(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with sandline.connect(engine.new(f"image={IMAGE}&memory=64M")) as box:

        async def outcome(script, **more):
            result = await box.run(script, **more)
            return result.returncode, result.oom_killed

        assert await outcome("exec tail /dev/zero") == (137, True)
        assert await outcome("tail /dev/zero; true") == (0, True)
        assert await outcome("kill -9 $$") == (137, False)
        assert await outcome("exec tail /dev/zero", user="nobody") == (137, True)
        async with box.spawn("read x"):
            assert await outcome("exec tail /dev/zero") == (137, None)
            assert await outcome("true") == (0, False)
    assert list(tmp_path.iterdir()) == []  # Podman would leave a file named oom


@slow
@pytest.mark.parametrize("launcher", ["python", "sh"])
async def test_orphans_are_reaped_and_no_signal_ends_the_container(engine, launcher):
    async with sandline.connect(engine.new(), options={"launcher": launcher}) as box:
        for _ in range(2):
            await sh(box, "for i in 1 2 3; do (true &); done")
            await sh(box, f"while {ZOMBIES}; do sleep 0.02; done", timeout=30)
            await box.write_file("/tmp/kept", "yes")
            with pytest.raises(sandline.ConnectionLost) if launcher == "sh" else nullcontext():
                await box.run("kill -TERM 1; kill -USR2 1; kill -9 1 -1")
            assert await box.read_file("/tmp/kept") == b"yes"


@slow
async def test_an_entrypoint_can_be_kept_for_its_services(engine, tmp_path):
    start = 'echo "$WORD $*" >/tmp/index.html; httpd -p 8080 -h /tmp'
    context = write_context(
        tmp_path,
        "COPY start /start",
        'ENTRYPOINT ["sh", "/start"]',
        'CMD ["usual"]',
        "HEALTHCHECK --interval=1s --retries=60 CMD wget -qO- 127.0.0.1:8080",
        start=f"sleep 1; {start}",
    )
    for more, page in (("", "hi usual"), ("&command=a 'b  c'", "hi a b  c")):
        target = engine.new(f"build={context}&entrypoint&env=WORD=hi{more}")
        async with sandline.connect(target) as box:
            assert await sh(box, "wget -qO- 127.0.0.1:8080") == page
            assert (await box.run(["grep", "-l", "/st[a]rt", "/proc/1/cmdline"])).returncode == 1


@slow
async def test_a_command_that_fails_is_quoted(engine):
    target = engine.new(f"image={IMAGE}&command=sh -c 'echo no database; exit 3'")
    message = await refusal(ConnectFailed, target)
    assert "exited with 3" in message
    assert "no database" in message


@slow
async def test_a_command_that_fails_later_is_quoted_at_closing(engine, caplog):
    script = "until [ -e /tmp/go ]; do sleep 0.02; done; echo no database; exit 3"
    async with sandline.connect(engine.new(), options={"command": ["sh", "-c", script]}) as box:
        with pytest.raises(sandline.ConnectionLost):
            await box.run("touch /tmp/go; sleep 300")
        await until(lambda: "sandline" not in engine("ps", "--format={{.Names}}"))
    assert "exited with 3" in caplog.text
    assert "no database" in caplog.text


@slow
@pytest.mark.parametrize("limit", ["cpus=1", "memory=64M", "pids=99"])
async def test_a_limit_that_the_engine_drops_is_refused(engine, spy, limit):
    # As an engine does on a machine that lacks the controller.
    spy.intercept(
        'for word; do shift; case $word in --cpus=*|--memory=*) ;; --pids-limit=*) set -- "$@" '
        '--pids-limit=-1 ;; *) set -- "$@" "$word" ;; esac; done'
    )
    message = await refusal(ConnectFailed, spy.new(f"image={IMAGE}&{limit}"))
    assert f"cannot enforce a limit on {limit.partition('=')[0]}" in message


@slow
async def test_the_engines_refusals_are_quoted(engine, tmp_path):
    missing = await refusal(ConnectFailed, engine.new(f"image={IMAGE}&mount={tmp_path}/absent"))
    assert f"{tmp_path}/absent" in missing
    context = write_context(tmp_path)
    with (context / "Dockerfile").open("a") as file:
        file.write("RUN rm /bin/env\n")
    message = await refusal(ConnectFailed, engine.new(f"build={context}"))
    assert "did not start" in message
    assert "env" in message


@slow
async def test_a_stopped_daemon_is_quoted(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    engine = f"{need('docker')} --host=unix://{tmp_path}/absent"
    message = await refusal(ConnectFailed, f"docker:?image={IMAGE}", options={"engine": engine})
    assert "the engine cannot be used" in message
    assert f"{tmp_path}/absent" in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ("docker:?image=a&build=.", InvalidRequest, "only one of image and build"),
        ("docker:?image=--privileged", InvalidRequest, "option 'image'"),
        ("docker:?image=a&dockerfile=b", InvalidRequest, "need build=DIR"),
        ("docker:?image=a&memory=lots", InvalidRequest, "such as 512M"),
        ("docker:?image=a&memory", InvalidRequest, "such as 512M"),
        (f"docker:?image=a&memory={'9' * 400}", InvalidRequest, "option 'memory'"),
        ("docker:?image=Debian", InvalidRequest, "lowercase"),
        ("docker:?image=a&cpus=0", InvalidRequest, "option 'cpus'"),
        ("docker:?image=a&env=A", InvalidRequest, "NAME=VALUE"),
        ("docker:?image=a&mount=a:b", InvalidRequest, "SOURCE:/DESTINATION"),
        ("docker://web?memory=1G", InvalidRequest, "'memory' is for a new sandbox"),
        ("compose://web?service=db", InvalidRequest, "'service' is for a new sandbox"),
        ("compose:", InvalidRequest, "compose:?file=compose.yaml"),
        ("compose:?file=a&network", InvalidRequest, "no option 'network'"),
        ("podman:?build=/absent", InvalidRequest, "not a directory here"),
        ("podman:?build=~absent-user/a", InvalidRequest, "not a directory here"),
        (f"podman:?build=/{'a' * 300}", InvalidRequest, "not a directory here"),
        (f"podman:?build={__file__}", InvalidRequest, "give its directory"),
        (f"podman:?build={Path(__file__).parent}", InvalidRequest, "Dockerfile"),
        ("docker:?image=a", ConnectFailed, "'docker' is not installed here"),
        ("podman:?image=a", ConnectFailed, "'podman' is not installed here"),
    ],
    ids=lambda value: value.partition("=/")[0][:40] if isinstance(value, str) else "",
)
async def test_a_mistake_is_named(text, kind, words, path_without_engines):
    assert words in await refusal(kind, text)
