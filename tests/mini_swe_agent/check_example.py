"""The environment in docs/adapters.md, under a real agent with a scripted model."""

import pytest

import sandline.sync
from tests.support.adapters import cut_during_a_command, run_example

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # importing it makes a settings directory
        patch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path_factory.mktemp("settings")))
        patch.setenv("MSWEA_SILENT_STARTUP", "1")
        from minisweagent.models.test_models import DeterministicModel, make_output

    return lambda *commands: DeterministicModel(
        outputs=[make_output("", [{"command": command}], cost=0) for command in commands]
    )


@pytest.fixture(scope="module")
def example(scripted, server):
    model = scripted(
        "echo 'print(6 * 6)' >hello.py",
        "sed -i 's/6)/7)/' hello.py",
        f"{SUBMIT}; python3 hello.py",
    )
    return run_example("mini-swe-agent", server.target(), model=model)


def agent_of(example, model, box, **settings):
    environment = example["SandlineEnvironment"](box, **settings)
    return example["DefaultAgent"](model, environment, **example["config"]["agent"])


def test_it_edits_a_file_and_runs_it(example, server):
    assert example["result"] == {"exit_status": "Submitted", "submission": "42\n"}
    assert (server.home() / "hello.py").read_text() == "print(6 * 7)\n"


def test_a_timeout_gives_the_model_the_output_so_far(example, scripted):
    with sandline.sync.connect("local") as box:
        model = scripted("echo a; echo $B >&2; echo c; sleep 600", SUBMIT)
        agent = agent_of(example, model, box, timeout=1, env={"B": "b"})
        agent.run("Go.")
    observation = agent.messages[3]["content"]
    assert "a\nb\nc\n" in observation
    assert "<exception>" in observation


def test_a_lost_link_ends_the_run(example, scripted, server, proxy):
    with (
        sandline.sync.connect(server.target(port=proxy.port)) as box,
        cut_during_a_command(server, proxy) as command,
    ):
        agent = agent_of(example, scripted(command, SUBMIT), box)
        with pytest.raises(sandline.ConnectionLost):
            agent.run("Go.")
    assert [message["role"] for message in agent.messages[2:]] == ["assistant", "exit"]
