"""Tasks with a setup command, or an image of their own."""

import shutil

import pytest

import sandline
from tests.container.support import write_context, write_project
from tests.support.containers import IMAGE


def test_setup_runs_between_the_files_and_the_agent_and_a_failure_has_no_score(rig):
    files = {"given": {"text": "42"}}
    rig.write(
        good={"prompt": "cp ready out", "files": files, "setup": "cp given ready"}
        | {"check": "grep 42 out"},
        bad={"prompt": "touch bad", "setup": "echo no disk >&2; exit 3", "check": "true"},
        late={"prompt": "touch late", "setup": "sleep 600", "setup_timeout": 0.2, "check": "true"},
    )
    assert rig.run() == 1
    failed = ("sandbox_error", None)
    assert rig.verdicts == {"good": ("completed", 1), "bad": failed, "late": failed}
    assert "exited with 3; it printed 'no disk" in rig.rows["bad"].error
    assert "within 0.2 s" in rig.rows["late"].error
    assert rig.endpoint.started == ["cp ready out"]


def test_a_missing_build_directory_is_named_with_its_line(rig):
    rig.write(a={"prompt": "true", "target": "docker:?engine=false&build=absent"})
    with pytest.raises(sandline.InvalidRequest, match="line 1: the target names 'absent'"):
        rig.run()


def test_paths_start_at_the_task_file_and_count_by_their_contents(rig, docker, tmp_path):
    context = write_context(tmp_path / "my image", "COPY word /", word="one")
    write_project(tmp_path, main={"network_mode": "none"})
    tasks = {
        "built": {"target": docker.new("build=my%20image"), "check": "grep one /word"},
        "image": {"target": docker.new(f"image={IMAGE}"), "check": "test -e /bin/busybox"},
        "project": {"target": docker.project("file=compose.yaml"), "check": "test -e /bin/busybox"},
    }
    rig.write(**{name: {"prompt": "true"} | task for name, task in tasks.items()})
    assert rig.run() == 0
    assert rig.verdicts == dict.fromkeys(tasks, ("completed", 1))

    shutil.move(context, tmp_path / "moved")
    rig.file.write_text(rig.file.read_text().replace("my%20image", "moved"))
    assert rig.run() == 0
    (tmp_path / "moved/word").write_text("two")
    with pytest.raises(sandline.InvalidRequest, match="1 row out of date: 'built'"):
        rig.run()
    assert docker.leftovers() == []


def test_the_model_is_told_when_memory_runs_out(rig, docker):
    rig.write(a={"prompt": "tail /dev/zero", "target": docker.new(f"image={IMAGE}&memory=64M")})
    assert rig.run() == 0
    assert "[out of memory" in (rig.output / rig.rows["a"].trace).read_text()
