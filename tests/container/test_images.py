"""Pulls and builds: their cache, their sharing, their progress and their failures."""

import asyncio
import os
import subprocess

import pytest

import sandline
from sandline import ConnectFailed
from sandline_container._context import Context
from tests.container.support import client, sh, write_context, write_project
from tests.support.containers import IMAGE, REGISTRY, refusal
from tests.support.plugins import SANDLINE

slow = pytest.mark.slow


async def read(target, path="/stamp", **settings):
    async with sandline.connect(target, **settings) as box:
        return await sh(box, f"cat {path}")


@slow
@pytest.mark.both_engines
async def test_a_build_is_cached_by_content(engine, spy, tmp_path):
    context = write_context(tmp_path / "a", "ARG WORD", "COPY . /in", "RUN echo $WORD >/word")
    (context / ".dockerignore").write_text("*.log\n")
    (context / "data").write_text("1")
    first = await read(spy.new(f"build={context}"))

    (context / "run.log").write_text("ignored")
    (context / "data").touch()
    context = context.rename(tmp_path / "moved")
    assert (await read(spy.new(f"build={context}")), spy.count("build")) == (first, 1)
    assert (await read(spy.new(f"build={context}&rebuild")), spy.count("build")) == (first, 2)

    (context / "data").write_text("2")
    assert await read(spy.new(f"build={context}"), "/in/data") == "2"
    assert await read(spy.new(f"build={context}&build_arg=WORD=a=b"), "/word") == "a=b"
    (context / "other").write_text(f"FROM {IMAGE}\nRUN echo other >/word\n")
    assert await read(spy.new(f"build={context}&dockerfile=other"), "/word") == "other"


@slow
@pytest.mark.parametrize(
    "text",
    [
        "FROM localhost/base AS Stage",
        'FROM \\\n# a comment\n  "localhost/base"',
        "ARG NAME=base\nFROM localhost/${NAME}",
        f"FROM {IMAGE}\nCOPY --from=localhost/base /word /",
    ],
    ids=["plain", "continued", "argument", "copied"],
)
async def test_a_new_base_image_is_built_upon(engine, tmp_path, text):
    (tmp_path / "Dockerfile").write_text(text)
    for word in ("old", "new"):
        base = write_context(tmp_path / ".." / word, f"RUN echo {word} >/word")
        engine("build", "--tag=localhost/base", str(base))
        assert await read(engine.new(f"build={tmp_path}"), "/word") == word


@slow
async def test_a_build_that_compose_would_not_cache_is_run_each_time(engine, tmp_path):
    build = {"context": str(write_context(tmp_path / "context")), "no_cache": True}
    target = engine.project(f"file={write_project(tmp_path, main={'build': build})}")
    assert await read(target) != await read(target)


@slow
@pytest.mark.parametrize("scope", ["", "&build_scope=run"])
async def test_a_context_that_changes_during_its_build_is_not_cached(engine, spy, tmp_path, scope):
    context = write_context(tmp_path / "context", "COPY data /", data="before")
    spy.intercept(f'[ "$1" != build ] || echo after >{context}/data')
    for _ in range(2 if scope else 1):
        assert await read(spy.new(f"build={context}{scope}"), "/data") == "after"
    assert spy.count("build") == 1
    (context / "data").write_text("before")
    assert await read(engine.new(f"build={context}"), "/data") == "before"


@slow
async def test_a_scope_reads_its_context_once(engine, tmp_path):
    target = engine.new(f"build={write_context(tmp_path, 'COPY . /in')}&build_scope=run")
    first = await read(target)
    (tmp_path / "log").touch()
    assert await read(target) == first


@slow
@pytest.mark.parametrize("verb", ["pull", "build"])
async def test_clients_in_several_processes_share_one_pull_or_build(engine, spy, tmp_path, verb):
    source = (
        f"image={engine.publish()}" if verb == "pull" else f"build={write_context(tmp_path / 'c')}"
    )

    async def use():
        async with client(spy.new(source)) as process:
            process.send_signal(2)
            await process.wait()

    await asyncio.gather(*(use() for _ in range(3)), read(spy.new(source), "/etc/group"))
    assert spy.count(verb) == 1


@slow
async def test_a_failed_build_is_quoted_to_all_who_waited(engine, spy, tmp_path):
    context = write_context(tmp_path / "context", "RUN echo no such $((40 + 2)); exit 1")
    # It goes on once all three have looked for the image, which each does after its base.
    looks = f"$(grep -c '^image inspect localhost/sandline-build' {spy.log})"
    spy.intercept(f'[ "$1" != build ] || until [ {looks} -ge 4 ]; do sleep 0.05; done')
    before = engine("ps", "--all", "--quiet")
    target = spy.new(f"build={context}")
    for message in await asyncio.gather(*(refusal(ConnectFailed, target) for _ in range(3))):
        assert "failed" in message
        assert "no such 42" in message
    assert spy.count("build") == 1
    assert engine("ps", "--all", "--quiet") == before


@slow
@pytest.mark.both_engines
async def test_a_missing_image_is_quoted(engine):
    engine.publish()
    message = await refusal(ConnectFailed, engine.new(f"image={REGISTRY}/absent"))
    assert "pulling '127.0.0.1:5000/absent' failed" in message
    assert "manifest unknown" in message


@slow
@pytest.mark.parametrize("through_compose", [False, True])
async def test_a_build_has_a_timeout_of_its_own(engine, tmp_path, through_compose):
    listing = ["ps", "--all", "--quiet", *["--external"] * (engine.brand == "podman")]
    before = engine(*listing)
    sleep = f"sleep 4321{os.getpid()}"
    context = write_context(tmp_path / "context", f"RUN {sleep}")
    file = write_project(tmp_path, main={"build": str(context)})
    target = engine.project(f"file={file}") if through_compose else engine.new(f"build={context}")
    message = await refusal(ConnectFailed, f"{target}&build_timeout=4")
    assert "raise build_timeout" in message
    async with asyncio.timeout(30):
        while engine(*listing) != before:  # Docker's daemon tidies up by itself
            await asyncio.sleep(0.1)
    assert sleep not in subprocess.check_output(["ps", "-eo", "args"], text=True)


@slow
async def test_the_command_line_shows_a_long_build(engine, tmp_path):
    context = write_context(tmp_path, r"RUN printf 'step\033[2J%s\n' one; sleep 3")
    command = [SANDLINE, "run", "--on", engine.new(f"build={context}"), "echo", "hi"]
    shown, cached = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert (shown.stdout, cached.stdout, cached.stderr) == ("hi\n", "hi\n", "")
    assert r"step\x1b[2Jone" in shown.stderr


@slow
async def test_a_context_travels_to_another_machine(engine, server, tmp_path):
    context = write_context(tmp_path / "context", "COPY . /in", run="echo ran", secret="key")
    (context / ".dockerignore").write_text("secret\n")
    (context / "run").chmod(0o750)
    (context / "link").symlink_to("run")
    (context / "Dockerfile").rename(tmp_path / "Outside")
    # The far side sees another file system at this path.
    hidden = server.directory / "small"
    hidden.mkdir(exist_ok=True)
    context = context.rename(hidden / f"context-{engine.brand}")
    target = engine.new(f"build={context}&dockerfile={tmp_path}/Outside")
    async with sandline.connect(server.target("root-dash")) as host:
        assert (await host.run(["test", "-e", context])).returncode == 1
        async with sandline.connect(target, via=host) as box:
            assert await sh(box, "ls /in; stat -c %a /in/run; readlink /in/link") == (
                "link\nrun\n750\nrun"
            )


NAMES = ["a.md", "b.go", "dir/a.md", "dir/keep", "dir/sub/c.go", "other/dir/x", "temp1", "#x"]


def files_seen(engine, directory, patterns):
    """Which of NAMES the digest covers, and which the engine copies."""
    for name in NAMES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    (write_context(directory, "COPY . /in") / ".dockerignore").write_text(patterns)
    image = engine("build", "--quiet", str(directory))
    theirs = engine("run", "--rm", "--network=none", image, "find", "/in", "-type", "f").split()
    ours = Context.of(str(directory)).names()
    return set(ours) & set(NAMES), {name.removeprefix("/in/") for name in theirs} & set(NAMES)


@slow
@pytest.mark.parametrize(
    "patterns",
    [
        "*.md\n/temp?\n#x",
        "\ufeffdir/\r\n  !dir/keep  \r\n",
        "**/*.go\n./other/../other",
        "[a-b].*\n\\#x\ndir/**",
        "*/*\n!dir/sub\ndir/**/c.*",
        "*\n!dir\ndir/sub",
    ],
)
def test_dockerignore_means_what_it_does_to_docker(docker, tmp_path, patterns):
    ours, theirs = files_seen(docker, tmp_path, patterns)
    assert ours == theirs


@slow
@pytest.mark.parametrize("patterns", ["**.go\ndir/**.md\nt**1", "a.md\rb.go", "*\n!dir/*\ndir"])
@pytest.mark.both_engines
def test_no_file_that_an_engine_uses_is_ignored(engine, tmp_path, patterns):
    ours, theirs = files_seen(engine, tmp_path, patterns)
    assert ours >= theirs
