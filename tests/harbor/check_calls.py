"""Commands and files, as Harbor's agents use them."""

import asyncio

import pytest

from sandline_harbor._output import KEPT
from tests.harbor.trials import run_trial, write_task


@pytest.fixture
def as_agent(tmp_path):
    async def run(act, **task):
        before = asyncio.all_tasks()
        result = await run_trial(write_task(tmp_path, **task), act=act)
        assert not result.exception_info, result.exception_info.exception_traceback
        assert asyncio.all_tasks() == before

    return run


async def test_a_command_gets_bash_its_directory_and_each_layer_of_variables(as_agent):
    async def act(environment):
        script = '[[ -d . ]] && cat && echo "$PWD $A $B $C"; printf "\\377" >&2; exit 3'
        with environment.scoped_exec_env({"C": "scope"}):
            result = await environment.exec(script, env={"B": "call", "C": "call"}, user=0)
        assert (result.stdout, result.stderr) == ("/app task call scope\n", "\ufffd")
        assert result.return_code == 3
        assert (await environment.exec("pwd", cwd="../tmp", user="root")).stdout == "/tmp\n"

    await as_agent(act, settings='env = {A = "task", B = "task", C = "task"}')


async def test_output_streams_while_the_command_runs_and_characters_stay_whole(as_agent):
    async def act(environment):
        heard = []

        async def hear(text, stream):
            heard.append((stream, text))
            if text == "a":
                await environment.exec(": >heard")

        script = r"printf 'a\303'; until [ -e heard ]; do sleep 0.02; done; printf '\251'"
        with environment.scoped_output_callback(hear):
            assert (await environment.exec(script)).stdout == "aé"
        assert heard == [("stdout", "a"), ("stdout", "é")]

    await as_agent(act)


async def test_output_past_the_limit_is_counted(as_agent):
    async def act(environment):
        result = await environment.exec(f"head -c {KEPT + 5} /dev/zero")
        assert result.stdout[KEPT - 1 :] == "\0\n[5 more bytes of stdout were dropped]\n"

    await as_agent(act)


async def test_trees_merge_and_a_missing_file_harms_nothing(as_agent, tmp_path):
    (here := tmp_path / "here").mkdir()
    (here / "a b").write_bytes(bytes(range(256)))

    async def act(environment):
        await environment.upload_file(here / "a b", "deep/first")
        await environment.upload_dir(here, "/app/deep")
        with pytest.raises(FileNotFoundError):
            await environment.download_file("/absent", here / "absent")
        await environment.download_dir("/app/deep", here)
        await environment.download_dir_with_exclusions(
            source_dir="/app/deep", target_dir=tmp_path / "some", exclude=["first"]
        )

    await as_agent(act)
    assert {path.name: path.read_bytes() for path in here.iterdir()} == dict.fromkeys(
        ["a b", "first"], bytes(range(256))
    )
    assert [path.name for path in (tmp_path / "some").iterdir()] == ["a b"]


async def test_a_link_in_the_logs_cannot_lead_to_the_hosts_files(as_agent, tmp_path):
    async def act(environment):
        await environment.exec(
            f"cd /logs/agent; : >log; ln -s log near; ln -s {tmp_path}/mine far; ln -s .. up"
        )

    await as_agent(act)
    assert sorted(path.name for path in tmp_path.glob("trials/*/agent/*")) == ["log", "near"]
