"""Tasks for a real `inspect eval`. The mock model runs each sample's input with a tool."""

import os

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session


def reply(messages, tools, tool_choice, config):
    last = messages[-1]
    if last.role == "tool" and last.function == "bash_session" and "set up" not in last.text:
        assert not last.error  # it only stopped waiting, as it does after half a quiet second
        output = ModelOutput.for_tool_call("mockllm", "bash_session", {"action": "read"})
    elif last.role == "tool":
        output = ModelOutput.from_content("mockllm", last.error.type if last.error else last.text)
    elif tools[0].name == "bash":
        output = ModelOutput.for_tool_call("mockllm", "bash", {"command": last.text})
    else:
        arguments = {"action": "type_submit", "input": last.text}
        output = ModelOutput.for_tool_call("mockllm", "bash_session", arguments)
    output.usage = ModelUsage()  # or the mock would download a tokenizer to count with
    return output


@task
def shell():
    script, count = os.environ["SCRIPT"], int(os.environ["SAMPLES"])
    return Task(
        dataset=[
            Sample(
                script,
                id=number,
                target=f"sample {number} was set up",
                files={"given/name": f"sample {number}"},
                setup='echo "$(cat given/name) was set up" >prepared',
            )
            for number in range(1, count + 1)
        ],
        solver=[use_tools(bash_session() if os.environ.get("SESSION") else bash()), generate()],
        scorer=includes(),
        model=get_model("mockllm/model", custom_outputs=reply),
        sandbox=("sandline", os.environ["TARGET"]) if "TARGET" in os.environ else "docker",
    )
