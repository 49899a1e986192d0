"""What we promise beyond the conformance suite."""

import pytest
from pydantic_ai.workspaces import (
    Workspace,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from sandline_pydantic_ai import SandlineWorkspace


@pytest.fixture
async def workspace(tmp_path):
    async with SandlineWorkspace(f"local:{tmp_path}") as sandboxes:
        yield Workspace(sandboxes.backend())


async def test_a_timeout_keeps_the_output_so_far(workspace):
    with pytest.raises(WorkspaceTimeoutError) as caught:
        await workspace.run("echo out; echo err >&2; sleep 600", shell=True, timeout=1)
    assert (caught.value.stdout, caught.value.stderr) == ("out\n", "err\n")


async def test_too_much_is_an_error_and_is_never_cut(workspace):
    with pytest.raises(WorkspaceOutputLimitError, match="output") as caught:
        await workspace.run("echo first; cat /dev/zero", shell=True)
    assert caught.value.stdout[:6] == "first\n"
    await workspace.run(["truncate", "-s", str(caught.value.limit + 1), "large"])
    with pytest.raises(WorkspaceOutputLimitError, match="file"):
        await workspace.read_bytes("large")


@pytest.mark.parametrize("timeout", [0, -1, float("inf"), float("nan")])
async def test_a_bad_timeout_is_a_value_error(workspace, timeout):
    with pytest.raises(ValueError, match="timeout"):
        await workspace.backend.run(["true"], timeout=timeout)


async def test_moving_and_copying_keep_the_mode(workspace):
    await workspace.run("echo 'echo hi' >a; chmod +x a", shell=True)
    await workspace.copy("a", "b")
    await workspace.move("b", "-c d")
    assert (await workspace.run(["sh", "-c", "'./-c d'"])).stdout == "hi\n"


async def test_a_failed_copy_leaves_nothing(workspace, tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(WorkspaceError, match="too long"):
        await workspace.backend.copy(f"{tmp_path}/a", f"{tmp_path}/{'b' * 300}")
    assert [entry.name for entry in await workspace.list_dir(".")] == ["a"]


async def test_a_workspace_whose_directory_is_gone_is_unavailable(workspace, tmp_path):
    await workspace.working_dir()
    tmp_path.rmdir()
    with pytest.raises(WorkspaceUnavailableError):
        await workspace.run(["true"])
