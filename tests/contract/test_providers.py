"""Honest providers are certified, whatever their age and the shape of their API."""

from pathlib import Path

import pytest

from tests.support.plugins import install, sandline_cli

ROOT = Path(__file__).parents[2]


def certify(site, module, path):
    install(site, "acme", {"providers": f"acme = {module}"})
    env = {"PYTHONPATH": f"{site}:{path}", "PYTHONDONTWRITEBYTECODE": 1}
    return sandline_cli("certify", "--provider=acme", env=env)


def test_what_release_ones_samples_lack_is_not_checked(tmp_path):
    result = certify(tmp_path, "sandline_acme", ROOT / "tests/compatibility/stored/provider-1")
    report = result.stdout.decode()
    assert result.returncode == 0, report
    assert "is certified, except P6 to P9: partly checked." in report


@pytest.mark.slow
def test_an_api_of_another_shape_is_certified(tmp_path):
    result = certify(tmp_path, "tests.contract.gallery.unusual_provider", ROOT)
    assert result.stdout.decode().endswith(" is certified.\n"), result.stdout.decode()
