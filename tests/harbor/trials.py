"""Harbor tasks, and real trials of them in this process."""

import asyncio
import os

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it fetches prices

from harbor.agents.nop import NopAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.trial.config import TrialConfig
from harbor.trial.trial import Trial

from sandline_harbor import SandlineEnvironment

ENVIRONMENT = "sandline_harbor:SandlineEnvironment"
NAMESPACE = "namespace:?private_root"
ANSWER = "echo 42 >answer"

# It makes its last write when the verifier begins, which then waits for it unless it is dead.
LATE_WRITER = f"exec 9>lock; flock 9; : >ready; until [ -e go ]; do sleep 0.02; done; {ANSWER}"
LEAVE_LATE_WRITER = f"setsid bash -c '{LATE_WRITER}' & until [ -e ready ]; do sleep 0.02; done"
TEST = """
cp ready /logs/verifier/
: >go
flock lock true
if [ "$(cat /app/answer)" = 42 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
"""


def write_task(directory, *, solve=ANSWER, settings="", network="no-network", files=None):
    """`settings` go on in the task's [environment] table."""
    contents = {
        "task.toml": f'[environment]\nnetwork_mode = "{network}"\nworkdir = "/app"\n{settings}\n',
        "instruction.md": "Write 42 to /app/answer.\n",
        "solution/solve.sh": f"#!/bin/bash\n{solve}\n",
        "tests/test.sh": f"#!/bin/bash{TEST}",
    }
    task = directory / "task"
    (task / "environment").mkdir(parents=True, exist_ok=True)
    for name, text in (contents | (files or {})).items():
        (task / name).parent.mkdir(parents=True, exist_ok=True)
        (task / name).write_text(text)
    return task


class Scripted(NopAgent):
    """Its setup and its run are a test's functions of the environment."""

    prepare = act = None

    async def setup(self, environment):
        if self.prepare:
            await self.prepare(environment)

    async def run(self, instruction, environment, context):
        await self.act(environment)


class Careless(SandlineEnvironment):
    """Leaves a timed-out agent running, to show that the tests would notice."""

    scoped_exec_env = BaseEnvironment.scoped_exec_env

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        return await asyncio.shield(super().exec(command, cwd, env, None, user))


async def run_trial(task, target=NAMESPACE, *, act=None, prepare=None, environment=None, **kwargs):
    """With the oracle, unless `act` is given. `kwargs` are the environment's."""
    agent = {"import_path": f"{__name__}:Scripted"} if act else {"name": "oracle"}
    config = TrialConfig(
        task={"path": task},
        trials_dir=task.parent / "trials",
        agent=agent,
        environment={"import_path": ENVIRONMENT, "kwargs": {"target": target, **kwargs}}
        | (environment or {}),
    )
    trial = await Trial.create(config)
    trial.agent.act, trial.agent.prepare = act, prepare
    return await trial.run()


def outcome(result):
    """The reward, and the name of the error."""
    reward = result.verifier_result.rewards["reward"] if result.verifier_result else None
    return reward, result.exception_info and result.exception_info.exception_type


def refusal(result):
    assert outcome(result) == (None, "SandboxBuildFailedError")
    assert result.exception_info.exception_message.isprintable()
    return result.exception_info.exception_message
