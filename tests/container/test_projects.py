"""Sandboxes made from a Compose file."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import sandline
from sandline import ConnectFailed, InvalidRequest
from tests.container.support import sh, write_context, write_project
from tests.support.containers import IMAGE, refusal
from tests.support.programs import need

slow = pytest.mark.slow
WEB = {
    "command": ["sh", "-c", "sleep 1; hostname >/tmp/index.html; exec httpd -f -h /tmp"],
    "healthcheck": {"test": "wget -qO- 127.0.0.1", "interval": "1s", "retries": 100},
}
SICK = {"test": "echo no pulse; false", "interval": "1s", "retries": 2}
UNTIL_DONE = "service_completed_successfully"


async def test_services_are_healthy_reach_each_other_and_can_be_entered(engine, tmp_path):
    main = {"depends_on": {"web": {"condition": "service_healthy"}}}
    main["command"] = ["sh", "-c", "wget -qO /tmp/early web && exec sleep 3600"]
    file = write_project(tmp_path, main=main, web=WEB, setup={"command": "true"})
    async with sandline.connect(engine.project(f"file={file}")) as box:
        assert "disposable" in box.capabilities
        assert list(box.services) == ["web"]
        async with sandline.connect(box.services["web"]) as web:
            assert await sh(box, "wget -qO- web") == await sh(web, "hostname")


@slow
async def test_projects_share_nothing_even_where_the_file_gives_names(engine, tmp_path):
    top = {"name": "fixed", "volumes": {"data": {"name": "fixed"}}}
    top["networks"] = {"default": {"name": "fixed"}}
    main = {"volumes": ["data:/data", "/anonymous"]}
    file = write_project(tmp_path, top, main=main, web=WEB | {"container_name": "alias"})
    target = engine.project(f"file={file}")
    async with sandline.connect(target) as one, sandline.connect(target) as other:
        await one.write_file("/data/mine", "")
        assert await sh(other, "ls /data") == ""
        pages = [await sh(box, "wget -qO- alias") for box in (one, other)]
        assert pages[0] != pages[1]
    assert "fixed" not in engine("volume", "ls") + engine("network", "ls")


@slow
async def test_variables_limits_and_the_services_own_settings(engine, tmp_path, monkeypatch):
    odd = "a\"b'c\\n$HOME ${x} #\r\né"
    variables = {"GIVEN": "${GIVEN}", "CALLER": "$CALLER", "DOTENV": "$DOTENV", "PRICE": "$$5"}
    work = {"environment": variables | {"a.b": "dotted"}, "user": "nobody", "working_dir": "/tmp"}
    work["deploy"] = {"resources": {"limits": {"memory": "1G", "cpus": "0.5"}}}
    work["command"] = ["awk", 'BEGIN { print ENVIRON["a.b"] >"/tmp/seen" }']  # and then it ends
    file = write_project(tmp_path, work=work, other={})
    (tmp_path / ".env").write_text("DOTENV=file\n")
    monkeypatch.setenv("CALLER", "shell")
    monkeypatch.setenv("GIVEN", "loses")
    target = engine.project(f"file={file}&service=work&memory=64M&pids=99&mount={tmp_path}:/in")
    async with sandline.connect(target, options={"env": {"GIVEN": odd}}) as box:
        assert await sh(box, 'printf %s "$GIVEN"') == odd
        assert await sh(box, "echo $CALLER $DOTENV $PRICE $PWD $(id -un)") == (
            "shell file $5 /tmp nobody"
        )
        assert await sh(box, "until [ -s seen ]; do sleep 0.02; done; cat seen") == "dotted"
        assert (await box.run("exec tail /dev/zero")).oom_killed
        assert (await box.run("ls /in/.env && ! touch /in/x", user="root")).returncode == 0


@slow
@pytest.mark.parametrize("remote", [False, True])
async def test_builds_and_the_projects_own_files(engine, server, tmp_path, monkeypatch, remote):
    # The far side sees another file system at this path.
    (home := server.directory / "small" / tmp_path.name / "project").mkdir(parents=True)
    write_context(home / "../context", "ARG WORD", "RUN echo $WORD >/word")
    (home / "given").write_text("mounted ")
    (home / "more.env").write_text("MORE=more\n")
    main = {
        "build": {
            "context": "../context",
            "args": {"WORD": "$CALLER"},
            "network": "none",
            "extra_hosts": ["a=127.0.0.2"],
            "labels": {"a": "b"},
        },
        "image": "own-name",
    }
    main |= {"volumes": ["./given:/given:ro"], "env_file": "more.env"}
    file = write_project(
        home, main=main, twin={"image": "own-name"}, far={"image": engine.publish()}
    )
    monkeypatch.setenv("CALLER", "built")
    via, stamps = server.target("root-dash") if remote else None, set()
    for _ in range(2):
        async with sandline.connect(engine.project(f"file={file}"), via=via) as box:
            assert await sh(box, "cat /given /word; echo $MORE") == "mounted built\nmore"
            async with sandline.connect(box.services["twin"], via=via) as twin:
                stamps |= {await sh(box, "cat /stamp"), await sh(twin, "cat /stamp")}
    assert len(stamps) == 1


@slow
@pytest.mark.both_engines
async def test_a_health_checks_arguments_keep_their_spaces(engine, tmp_path):
    odd = "a  'b'\n%s\\ é"
    test = ["CMD", "sh", "-c", 'printf %s "$$0" >/tmp/checked', odd]
    file = write_project(tmp_path, main={"healthcheck": SICK | {"test": test}})
    async with sandline.connect(engine.project(f"file={file}")) as box:
        assert await sh(box, "cat /tmp/checked") == odd


@slow
async def test_a_service_can_join_a_named_containers_network(engine, tmp_path):
    web = WEB | {"container_name": "fixed"}
    file = write_project(tmp_path, main={"network_mode": "container:fixed"}, web=web)
    async with sandline.connect(engine.project(f"file={file}")) as box:
        assert await sh(box, "wget -qO- 127.0.0.1")


@slow
async def test_a_service_can_be_stopped_and_volumes_kept(engine, tmp_path):
    main = {"volumes": ["data:/d", "/anonymous"]}
    file = write_project(tmp_path, {"volumes": {"data": {}}}, main=main, db={})
    async with sandline.connect(engine.project(f"file={file}")) as box:
        await box.services.stop("main")
        async with sandline.connect(box.services["db"]) as db:
            await sh(db, "true")
        with pytest.raises((sandline.ConnectionLost, ConnectFailed)):
            await box.run("true")
        box.services.keep_volumes()
    [volume] = engine.leftovers()
    assert volume.endswith("_data")
    engine("volume", "rm", volume)


@slow
@pytest.mark.parametrize(
    ("db", "waits", "words"),
    [
        ({"healthcheck": SICK}, False, ["'db' is unhealthy", "no pulse"]),
        ({"healthcheck": SICK}, True, ["'db' is unhealthy", "no pulse"]),
        ({"command": "sh -c 'echo bad config; exit 7'"}, False, ["exited with 7", "bad config"]),
        ({"command": "absent-program"}, False, ["absent-program"]),
        ({"image": "127.0.0.1:5000/absent"}, False, ["pulling", "absent"]),
        (
            {"build": {"dockerfile_inline": f"FROM {IMAGE}\nRUN exit 9"}},
            False,
            ["'db' failed", "9"],
        ),
        ({"colour": "red"}, False, ["Compose cannot read", "colour"]),
    ],
    ids=["unhealthy", "awaited", "exits", "no program", "no image", "failed build", "bad key"],
)
async def test_a_service_that_fails_is_quoted(engine, tmp_path, db, waits, words):
    main = {"depends_on": {"db": {"condition": "service_healthy"}}} if waits else {}
    file = write_project(tmp_path, main=main | {"healthcheck": SICK | {"test": "true"}}, db=db)
    message = await refusal(ConnectFailed, engine.project(f"file={file}"))
    assert all(word in message for word in words), message


@slow
async def test_starting_has_a_timeout(engine, tmp_path):
    file = write_project(tmp_path, main={"healthcheck": SICK | {"retries": 1000}})
    message = await refusal(ConnectFailed, engine.project(f"file={file}&start_timeout=8"))
    assert "raise start_timeout" in message


@slow
async def test_mistakes_are_named(engine, tmp_path):
    target = engine.project(f"file={write_project(tmp_path, a={}, b={})}")
    assert "one of these: a, b" in await refusal(InvalidRequest, target)
    assert "no service 'c'" in await refusal(InvalidRequest, f"{target}&service=c")
    assert "no Compose file" in await refusal(InvalidRequest, f"{target}&file=absent.yaml")
    assert "not a directory" in await refusal(InvalidRequest, f"{target}&project_directory=/absent")
    old = {"compose": need("docker-compose")}
    assert "needs Compose 2" in await refusal(ConnectFailed, target, options=old)


@slow
@pytest.mark.parametrize(
    ("services", "words"),
    [
        (
            {
                "base": {"build": {"dockerfile_inline": f"FROM {IMAGE}"}, "image": "own"},
                "main": {"build": {"dockerfile_inline": "FROM own:latest"}},
            },
            "which the service 'base' builds",
        ),
        (
            {"main": {}, "db": {"depends_on": {"main": {"condition": UNTIL_DONE}}}},
            "'db' waits for 'main' to exit",
        ),
        ({"main": {"image": "127.0.0.1:5000/absent", "pull_policy": "never"}}, "pull_policy"),
        ({"main": {"profiles": ["debug"]}}, "COMPOSE_PROFILES"),
    ],
    ids=["built base", "endless wait", "never pull", "profile"],
)
async def test_a_project_that_cannot_run_as_written_is_refused(docker, tmp_path, services, words):
    target = docker.project(f"file={write_project(tmp_path, **services)}&start_timeout=10")
    assert words in await refusal(InvalidRequest, target)


@slow
async def test_cancelling_while_a_health_check_is_awaited_leaves_nothing(engine, tmp_path):
    db = {"healthcheck": SICK | {"retries": 1000}}
    file = write_project(
        tmp_path, main={"depends_on": {"db": {"condition": "service_healthy"}}}, db=db
    )
    opening = asyncio.create_task(refusal(ConnectFailed, engine.project(f"file={file}")))
    while "sandline" not in await asyncio.to_thread(engine, "ps", "--format={{.Names}}"):
        assert not opening.done()
    opening.cancel()
    await asyncio.wait([opening])
    assert opening.cancelled()


@slow
@pytest.mark.both_engines
async def test_closing_one_project_over_ssh_leaves_anothers_names_working(engine, server, tmp_path):
    """Podman starts one DNS server for all its networks, as a child of whoever needs it first."""
    target = engine.project(f"file={write_project(tmp_path, main={}, web=WEB)}")
    via = server.target("root-dash")
    async with AsyncExitStack() as first:
        await first.enter_async_context(sandline.connect(target, via=via))
        async with sandline.connect(target, via=via) as second:
            await first.aclose()
            assert await sh(second, "wget -qO- web")
