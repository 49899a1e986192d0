"""What ends with the agent, what outlives it, and what voids a trial."""

import asyncio
import contextlib

import pytest

from tests.harbor.trials import (
    ANSWER,
    LEAVE_LATE_WRITER,
    NAMESPACE,
    TEST,
    outcome,
    run_trial,
    write_task,
)

LIMIT = 777
TIMED = f"[agent]\ntimeout_sec = {LIMIT}"


@pytest.fixture
def time_out(monkeypatch):
    """Awaiting this brings Harbor's own deadline for the agent forward to now."""
    deadlines, timeout = [], asyncio.timeouts.timeout

    def record(delay):
        deadline = timeout(delay)
        if delay == LIMIT:
            deadlines.append(deadline)
        return deadline

    async def expire():
        deadlines[-1].reschedule(0)
        await asyncio.Future()

    monkeypatch.setattr(asyncio.timeouts, "timeout", record)
    return expire


async def leave_writer(environment):
    assert (await environment.exec(LEAVE_LATE_WRITER)).return_code == 0


@pytest.mark.parametrize("crashes", [False, True])
async def test_an_agent_that_ends_in_time_may_leave_a_server(tmp_path, crashes):
    async def act(environment):
        await leave_writer(environment)
        if crashes:
            raise KeyError

    result = await run_trial(write_task(tmp_path), act=act)
    assert outcome(result) == (1.0, "KeyError" if crashes else None)


@pytest.mark.parametrize("started_in", ["setup", "run"])
async def test_a_timeout_between_commands_ends_earlier_children(tmp_path, time_out, started_in):
    async def act(environment):
        if started_in == "run":
            await leave_writer(environment)
        await time_out()

    prepare = leave_writer if started_in == "setup" else None
    result = await run_trial(write_task(tmp_path, settings=TIMED), act=act, prepare=prepare)
    assert outcome(result) == (0.0, "AgentTimeoutError")


async def test_a_timeout_ends_another_users_children_in_a_container(tmp_path, time_out, container):
    async def act(environment):
        await environment.exec("chmod 777 .", user="root")
        assert (await environment.exec("id -un")).stdout == "nobody\n"
        await leave_writer(environment)
        await time_out()

    task = write_task(tmp_path, settings=f'{TIMED}\nuser = "nobody"')
    assert outcome(await run_trial(task, container, act=act)) == (0.0, "AgentTimeoutError")


async def test_a_commands_own_timeout_ends_it_alone(tmp_path):
    async def act(environment):
        await leave_writer(environment)
        with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
            await environment.exec("sleep 300", timeout_sec=1)

    assert outcome(await run_trial(write_task(tmp_path), act=act)) == (1.0, None)


async def test_an_agent_that_dies_of_a_commands_timeout_has_timed_out(tmp_path):
    """As the oracle does, which rounds its time down for its one command."""

    async def act(environment):
        await leave_writer(environment)
        await environment.exec("sleep 300", timeout_sec=1)

    assert outcome(await run_trial(write_task(tmp_path), act=act)) == (0.0, "ExecTimeoutError")


async def test_a_timed_out_agents_stray_task_can_run_nothing(tmp_path, time_out):
    strays, over = [], asyncio.Event()

    async def stray(environment):
        await over.wait()
        await environment.exec(ANSWER)

    async def act(environment):
        strays.append(asyncio.create_task(stray(environment)))
        try:
            await time_out()
        finally:
            over.set()

    result = await run_trial(write_task(tmp_path, settings=TIMED), act=act)
    assert outcome(result) == (0.0, "AgentTimeoutError")
    with pytest.raises(RuntimeError, match="time is up"):
        await strays[0]


async def test_a_timeout_spares_the_tasks_own_server_and_the_next_step(tmp_path, time_out):
    async def second(environment):
        await environment.exec("rm answer go ready")
        await leave_writer(environment)

    steps = iter([lambda environment: time_out(), second])
    files = {"steps/one/workdir/setup.sh": LEAVE_LATE_WRITER}
    for name in ("one", "two"):
        files[f"steps/{name}/instruction.md"] = "Go on."
        files[f"steps/{name}/tests/test.sh"] = f"#!/bin/bash{TEST}"
    settings = f'{TIMED}\n[[steps]]\nname = "one"\n[[steps]]\nname = "two"'
    task = write_task(tmp_path, settings=settings, files=files)
    result = await run_trial(task, act=lambda environment: next(steps)(environment))
    assert [*map(outcome, result.step_results)] == [(1.0, "AgentTimeoutError"), (1.0, None)]


SEPARATE = '[verifier]\nenvironment_mode = "separate"'


def separately_verified(directory):
    task = write_task(directory, settings=SEPARATE)
    (task / "task.toml").write_text(
        f'artifacts = ["/app/answer"]\n{(task / "task.toml").read_text()}'
    )
    return task


async def test_a_separate_verifier_gets_a_sandbox_of_its_own(tmp_path):
    assert outcome(await run_trial(separately_verified(tmp_path))) == (1.0, None)


@pytest.mark.parametrize("task", [write_task, separately_verified])
@pytest.mark.parametrize("agent_hides_it", [False, True])
async def test_a_lost_link_voids_the_trial(tmp_path, server, proxy, task, agent_hides_it):
    async def cut(text, stream):
        proxy.cut()

    async def act(environment):
        with (
            contextlib.suppress(*[RuntimeError] * agent_hides_it),
            environment.scoped_output_callback(cut),
        ):
            await environment.exec(f"echo begun; sleep 300; {ANSWER}")

    via = server.target(port=proxy.port)
    result = await run_trial(task(tmp_path), NAMESPACE + "&resume=0", act=act, via=via)
    assert outcome(result) == (None, "SSHAccessError")
    assert result.exception_info.policy.should_retry
    assert not result.exception_info.policy.has_valid_reward


async def test_a_trial_scores_as_usual_with_the_link_cut_ten_times(tmp_path, server, proxy):
    async def act(environment):
        async def cut(text, stream):
            proxy.cut()
            await environment.upload_file(tmp_path / "task/instruction.md", f"/app/{text.strip()}")

        wait = "echo $i; until [ -e $i ]; do sleep 0.02; done"
        with environment.scoped_output_callback(cut):
            result = await environment.exec(f"for i in $(seq 10); do {wait}; done; {ANSWER}")
        assert result.stdout.split() == [str(number + 1) for number in range(10)]

    via = server.target(port=proxy.port)
    result = await run_trial(write_task(tmp_path), NAMESPACE, act=act, via=via)
    assert (outcome(result), proxy.connections) == ((1.0, None), 11)


async def test_a_link_lost_between_commands_voids_the_trial_though_it_returns(
    tmp_path, podman, container
):
    async def act(environment):
        await leave_writer(environment)
        name = container.removeprefix("podman://").partition("?")[0]
        await asyncio.to_thread(podman, "restart", "--time=0", name)

    result = await run_trial(write_task(tmp_path), container, act=act)
    assert outcome(result) == (None, "SSHAccessError")
