"""A small, real job for each distribution. `fixture` gives a pytest fixture by its name."""

import json
import os
import shutil
from functools import partial

from tests.packaging.distributions import ROOT
from tests.support import chat, containers, daytona, gemini
from tests.support.plugins import assert_one_line, install
from tests.support.programs import need

ASK = """
import asyncio, sys, sandline

async def main():
    async with sandline.open_model(sys.argv[1]) as model:
        print((await model.step([sandline.UserMessage(text="Well?")])).text)

asyncio.run(main())
"""
# A provider with no dependency, which could hide a missing one. It runs its prompt as a command.
OBEDIENT = """
import contextlib, json, sandline
from sandline.plugin import CallDraft, StepDraft, hookimpl

class Model:
    async def step(self, messages, tools=()):
        draft, last = StepDraft(), messages[-1]
        if isinstance(last, sandline.ToolResult):
            draft.text.append(last.text)
        else:
            draft.calls.append(CallDraft("shell", "1", json.dumps({"command": last.text})))
        draft.finish("stop", {"stop": "done"})
        return draft.build()

@hookimpl
def sandline_model(request):
    return contextlib.nullcontext(Model())

@hookimpl
def sandline_normalize_step(request):
    return StepDraft().build()
"""
PYDANTIC_AI = """
import asyncio
from sandline_pydantic_ai import SandlineWorkspace

async def main():
    async with SandlineWorkspace("local") as sandboxes:
        print((await sandboxes.backend().run("echo $((6 * 7))", shell=True)).stdout, end="")

asyncio.run(main())
"""
DEEPAGENTS = """
import sandline.sync
from sandline_deepagents import SandlineBackend

with sandline.sync.connect("local") as box:
    print(SandlineBackend(box).execute("echo $((6 * 7))").output, end="")
"""
MCP = """
import asyncio, pathlib, sys, mcp

async def main():
    program = str(pathlib.Path(sys.executable).with_name("sandline"))
    server = mcp.StdioServerParameters(command=program, args=["mcp", "--on", "local"])
    async with mcp.Client(mcp.stdio_client(server)) as client:
        print((await client.call_tool("shell", {"command": "echo $((6 * 7))"})).content[0].text)

asyncio.run(main())
"""
HARBOR_TASK = {
    "task.toml": '[environment]\nnetwork_mode = "no-network"\nworkdir = "/app"\n',
    "instruction.md": "Write 1 to /app/answer.\n",
    "environment/.keep": "",
    "solution/solve.sh": "#!/bin/bash\necho 1 >answer\n",
    "tests/test.sh": "#!/bin/bash\ncp /app/answer /logs/verifier/reward.txt\n",
}


def use_target(venv, target, **variables):
    script = "echo $((6 * 7)); echo apart >&2; exit 3"
    result = venv.attempt("sandline", "run", "--on", target, script, **variables)
    assert (result.returncode, result.stdout, result.stderr) == (3, b"42\n", b"apart\n")


def kernel(venv, fixture):
    use_target(venv, "local")
    (venv.work / "tree").mkdir()
    (venv.work / "tree/file").write_text("copied")
    venv.run("sandline", "put", "tree", "copy")
    assert (venv.work / "copy/file").read_text() == "copied"
    refused = venv.attempt("sandline", "run", "--on", fixture("server").target(), "true")
    assert_one_line(refused, "not installed", "sandline-ssh")


def ssh(venv, fixture):
    use_target(venv, fixture("server").target())


def namespace(venv, fixture):
    need("bwrap")
    use_target(venv, "namespace:")


def container(venv, fixture):
    with containers.podman() as podman, podman.container() as name:
        use_target(venv, podman.target(name))


def daytona_pty(venv, fixture):
    use_target(venv, "pty:")
    with daytona.stand_in() as service:
        settings = {name: value for name, value in os.environ.items() if "DAYTONA" in name}
        for api in ("v2", "v0"):
            use_target(venv, service.target(api), **settings)


def provider(name, stand_in, says, venv, fixture):
    with stand_in(says("Hello.")) as endpoint:
        assert venv.run("python", "-c", ASK, f"{name}:scripted", **endpoint.env) == "Hello.\n"


def contract(venv, fixture):
    """A part of it. The examples are certified in full."""
    part = ("--pyargs", "sandline_contract", "-k", "test_S1_")
    assert " passed" in venv.run("pytest", *part, SANDLINE_TARGET="local")


def agent(venv, fixture):
    site = venv.work / "site"
    install(site, "obedient", {"providers": "obedient = obedient"}, obedient=OBEDIENT)
    run = partial(venv.run, "sandline", PYTHONPATH=site)
    flags = ("--on", "local", "--model", "obedient:any")
    assert "42" in run("agent", *flags, "--trace", "run.jsonl", "echo $((6 * 7))")
    assert "42" in run("trace", "run.jsonl")
    task = {"id": "a", "prompt": "echo hello >out", "check": "grep -x hello out"}
    (venv.work / "tasks.jsonl").write_text(json.dumps(task))
    run("batch", "tasks.jsonl", *flags)
    assert json.loads((venv.work / "tasks.results/results.jsonl").read_text())["score"] == 1


def acp(venv, fixture):
    echo = (venv.bin / "python", shutil.copy(ROOT / "tests/acp/sdk_agent.py", venv.work))
    answer = venv.run("sandline", "acp", "--on", "local", "--prompt", "Hello.", "--", *echo)
    assert answer == "Hello."


def adapter(program, venv, fixture):
    assert "42" in venv.run("python", "-c", program)


def inspect(venv, fixture):
    shutil.copy(ROOT / "tests/inspect/tasks.py", venv.work)
    settings = {"TARGET": f"local:{venv.work}", "SCRIPT": "cat prepared", "SAMPLES": "1"}
    venv.run("inspect", "eval", "tasks.py", "--display=plain", "--log-format=json", **settings)
    (log,) = venv.work.glob("logs/*.json")
    (score,) = json.loads(log.read_text())["results"]["scores"]
    assert score["metrics"]["accuracy"]["value"] == 1


def harbor(venv, fixture):
    need("bwrap")
    venv.install("sandline-namespace")  # a trial needs a private root, which `local` lacks
    for name, text in HARBOR_TASK.items():
        (venv.work / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (venv.work / "task" / name).write_text(text)
    venv.run(
        *("harbor", "trial", "start", "-p", "task", "-a", "oracle"),
        *("--env", "sandline_harbor:SandlineEnvironment"),
        *("--environment-kwarg", "target=namespace:?private_root"),
        HARBOR_TELEMETRY="off",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
    )
    (result,) = venv.work.glob("trials/*/result.json")
    assert json.loads(result.read_text())["verifier_result"]["rewards"] == {"reward": 1}


JOBS = {
    "sandline": kernel,
    "sandline-acp": acp,
    "sandline-agent": agent,
    "sandline-anthropic": partial(provider, "anthropic", chat.Anthropic, chat.Anthropic.says),
    "sandline-container": container,
    "sandline-contract": contract,
    "sandline-daytona-pty": daytona_pty,
    "sandline-deepagents": partial(adapter, DEEPAGENTS),
    "sandline-gemini": partial(provider, "gemini", gemini.Endpoint, gemini.says),
    "sandline-harbor": harbor,
    "sandline-inspect": inspect,
    "sandline-mcp": partial(adapter, MCP),
    "sandline-namespace": namespace,
    "sandline-openai": partial(provider, "openai", chat.OpenAI, chat.OpenAI.says),
    "sandline-pydantic-ai": partial(adapter, PYDANTIC_AI),
    "sandline-ssh": ssh,
}
