"""The command, and the verdict."""

import os
import subprocess
import sys

import pytest

import sandline


@pytest.mark.slow
def test_local_is_certified_and_nothing_is_left(certify, scratch, tmp_path):
    (tmp_path / "conftest.py").write_text("raise SystemExit('not ours to load')")
    result = certify("local", "--timeout=60", "--require=ports", PYTEST_ADDOPTS="-k nothing")
    assert result.returncode == 0, result.text
    certificate = result.certificate
    assert (certificate["version"], certificate["contract_version"]) == (1, 2)
    assert certificate["certified"]
    assert certificate["kernel_version"] == certificate["plugin_version"] == sandline.__version__
    assert {result.status[name] for name in ("C1", "C2", "C3", "C4")} == {"not supported"}
    assert (certificate["tier"], certificate["launcher"]) == ("ordinary", "python")
    assert "is certified, except W9: partly checked." in result.text
    assert "S1  held" in result.text
    assert "checking W5" in result.text
    assert os.listdir(scratch) == []
    assert sorted(os.listdir(tmp_path)) == ["certificate.json", "conftest.py", "site"]


def test_ssh_supplies_a_way_to_cut_its_link_unless_it_goes_via(certify, server):
    test = "test_C1_a_cut_fails_every_pending_call_and_the_next_reconnects"
    for via, status in (([], "held"), (["--via", "local"], "not checked")):
        guarantees = certify(server.target(), "--only", test, *via).certificate["guarantees"]
        checks = {c["test"]: c["status"] for g in guarantees for c in g["checks"]}
        assert checks[test] == status


def test_a_part_of_the_suite_never_certifies(certify):
    result = certify("local", "--only", "s2")
    assert (result.returncode, result.status["S2"], result.status["S1"]) == (1, "held", "not run")


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("SkipsATest", "not run", "it was skipped"),
        ("ExpectsToFail", "not run", "expected to fail"),
        ("Crashes", "failed", "died"),
        pytest.param("BlocksTheLoop", "failed", "hung for 20 s", marks=pytest.mark.slow),
    ],
)
def test_sabotage_costs_its_guarantee_and_the_run_goes_on(certify, scratch, fault, status, words):
    only = ["--only=test_W3_missing_and_unrunnable_programs", "--only=L3"]
    timeout = 20 if fault == "BlocksTheLoop" else 90
    result = certify(f"faulty:?fault={fault}", *only, "--timeout", timeout)
    checks = [c for g in result.certificate["guarantees"] for c in g["checks"]]
    (check,) = [c for c in checks if c["test"].startswith("test_W3_missing")]
    assert (result.returncode, check["status"]) == (1, status)
    assert words in check["detail"]
    assert result.status["L3"] in ("held", "not supported")
    assert os.listdir(scratch) == []


def test_a_failure_tells_its_story_without_secrets_or_control_characters(certify):
    result = certify(
        "faulty:?fault=LeaksItsKey",
        "--only=test_W3_missing_and_unrunnable_programs",
        FAULTY_API_KEY="sk-0123456789",
    )
    for expected in (
        'at: assert (await rig.run(["./plain"])).returncode == 126',
        "last command: ['./plain']",
        "got: RuntimeError: bad key *** \\x1b[2J",
        "rerun: sandline certify TARGET --only test_W3_missing_and_unrunnable_programs",
    ):
        assert expected in result.text
    assert "sk-0123" not in result.text + result.stored


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name either"),
        (["local", "--provider=x"], "name either"),
        (["local", "--onyl=S1"], "--only"),
        (["local", "--only=Z9"], "S1 S2"),
        (["local", "--require=terminals"], "terminal user"),
        (["local", "--only=test_S7_gigabytes_of_output_are_whole"], "--long"),
        (["local:/no/such"], "create it"),
        (["ssh://me:hunter2@127.0.0.1:1?config=/dev/null"], "refused"),
        (["--provider=nobody"], "no provider"),
    ],
)
def test_what_cannot_run_exits_2_with_one_line(certify, arguments, words):
    result = certify(*arguments)
    assert (result.returncode, result.text.count("\n")) == (2, 1), result.text
    assert words in result.text
    assert not hasattr(result, "certificate")


_OWN_SUITE = """
import pytest
from sandline_contract import ProviderContract
P3 = next(name for name in dir(ProviderContract) if name.startswith("test_P3"))

class TestMine(ProviderContract):
    @pytest.fixture
    def provider(self):
        return "faulty"
"""


@pytest.mark.parametrize(
    ("addition", "arguments", "words"),
    [
        pytest.param("", [], "TestMine: certified", marks=pytest.mark.slow),
        ("", ["-kP3"], "P3  held\nP4  not run        it was left out"),
        ("setattr(TestMine, P3, None)", ["-kP3"], "P3  not run        it was left out"),
        ("setattr(TestMine, P3, lambda self: None)", ["-kP3"], "P3  not run        it was overr"),
        ("pytest.mark.skip(getattr(TestMine, P3))", ["-kP3"], "P3  not run        it was skipped"),
        ("pytest.mark.xfail(getattr(TestMine, P3))", ["-kP3"], "P3  not run        it was expect"),
        ("del TestMine\ndef test_other(): pass", [], "no contract suite"),
    ],
    ids=["whole", "deselected", "removed", "overridden", "skipped", "xfailed", "absent"],
)
def test_the_verdict_in_an_authors_own_pytest(certify, tmp_path, addition, arguments, words):
    (tmp_path / "test_mine.py").write_text(f"{_OWN_SUITE}\n{addition}\n")
    path = os.pathsep.join([str(tmp_path / "site"), os.getcwd()])
    env = {"PYTHONPATH": path, "FAULT": "none", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "sandline_contract.verdict", *arguments]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
    )
    assert words in result.stdout, result.stdout + result.stderr
    assert result.returncode == (1 if addition or arguments else 0)


def test_assertions_count_and_speak_however_python_is_set_up(certify):
    result = certify("faulty:?fault=EndsInputWithANewline", "--only=S2", PYTHONOPTIMIZE=1)
    assert result.status["S2"] == "failed"
    assert "got: assert " in result.text
