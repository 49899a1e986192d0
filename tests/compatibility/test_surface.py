import pytest

import sandline
from sandline_agent._batch.tasks import Task
from tests.compatibility import surface


@pytest.mark.parametrize("package", surface.PACKAGES)
def test_the_public_surface_is_kept(package):
    surface.assert_kept(package)


def test_the_fields_of_a_task_file_are_kept():
    released = {"id", "prompt", "target", "in_place", "files", "metadata", "keep_processes"}
    released |= {"check", "check_files", "check_timeout", "score_from"}
    released |= {"setup", "setup_timeout"}
    assert released == set(Task.model_fields)


async def _renamed(self, path, *, most=1, user=None): ...


async def _demanding(self, path, encoding, *, limit=64 << 20, user=None): ...


async def _other_default(self, path, *, limit=1, user=None): ...


@pytest.mark.parametrize("broken", [_renamed, _demanding, _other_default, None])
def test_a_break_is_noticed(broken, monkeypatch):
    monkeypatch.setattr(sandline.Sandbox, "read_file", broken)
    with pytest.raises(AssertionError, match="keep them working"):
        surface.assert_kept("sandline")
