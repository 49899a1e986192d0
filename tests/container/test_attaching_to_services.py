"""The real Compose and Docker clients, against Podman's API."""

import json
import os
import shutil
import subprocess

import pytest

import sandline
from sandline import ConnectFailed
from tests.support.containers import IMAGE
from tests.support.programs import need

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("docker_client")]


@pytest.fixture(scope="module")
def project(api, tmp_path_factory):
    """A directory whose project has two replicas of `web`, and none of `idle`."""
    need("docker")
    directory = tmp_path_factory.mktemp("project")
    service = {"image": IMAGE, "command": "sleep 3600", "network_mode": "none"}
    description = {"services": {"web": service, "idle": service}}
    (directory / "docker-compose.yml").write_text(json.dumps(description))

    def compose(*arguments):
        environment = os.environ | {"DOCKER_HOST": api, "DOCKER_CONFIG": str(directory)}
        command = [need("docker-compose"), *arguments]
        subprocess.run(command, cwd=directory, env=environment, check=True)

    compose("up", "--detach", "--scale=web=2", "web")
    yield directory
    compose("kill")


async def hostname(target, **options):
    async with sandline.connect(target, options=options) as box:
        return (await box.run(["hostname"], check=True)).stdout.decode().strip()


async def test_a_service_is_found_from_its_directory_or_its_file(project, podman, monkeypatch):
    second = await hostname("compose://web?index=2", file=project / "docker-compose.yml")
    monkeypatch.chdir(project)
    first = await hostname("compose://web")
    label = '--format={{index .Config.Labels "com.docker.compose.container-number"}}'
    assert podman("inspect", label, first, second).split() == ["1", "2"]


async def test_compose_may_be_given(project, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    shutil.copy(project / "docker-compose.yml", tmp_path)
    assert await hostname("compose://web", compose="docker-compose", project=project.name)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("compose://idle", "the service 'idle' is not running"),
        ("compose://web?project=another", "check the option project"),
        ("compose://web?index=3", "choose from 1, 2"),
        ("compose://absent", "Compose cannot list 'absent'"),
        ("compose://web?file=absent.yml", "absent.yml"),
        ("compose://web?compose=absent-compose", "set the option compose"),
    ],
)
async def test_a_mistake_is_named(project, monkeypatch, target, words):
    monkeypatch.chdir(project)
    with pytest.raises(ConnectFailed, match=words):
        await hostname(target)
