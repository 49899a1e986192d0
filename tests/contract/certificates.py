"""`python -m tests.contract.certificates [NAME...]` certifies our plugins.

It writes the certificates to build/certificates, and a table of them into the manual.
"""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.support import containers, daytona, prefixes, sshd
from tests.support.plugins import SANDLINE

ROOT = Path(__file__).parents[2]
CERTIFICATES = ROOT / "build/certificates"
_MARKS = {"held": "✓", "not supported": "–", "not checked": "?"}  # noqa: RUF001
_STAND_INS = ("daytona", "gemini", "openai", "anthropic")


@contextmanager
def _plain(argument):
    yield argument


@contextmanager
def _ssh(client):
    with sshd.openssh() as server:
        yield server.target("root-bash") + f"&client={client}"


@contextmanager
def _daytona():
    with daytona.stand_in() as service:
        yield service.target() + "&keepalive=2&lease=10"


@contextmanager
def _new_container(start_engine):
    with start_engine() as engine:
        yield engine.new() + "&keepalive=2&lease=10"


@contextmanager
def _exec_sudo():
    with prefixes.accounts() as accounts:
        yield prefixes.target(*accounts.sudo("ci")) + "&keepalive=2&lease=10"


@contextmanager
def _exec_nsenter():
    with prefixes.namespaces() as nsenter:
        yield prefixes.target(*nsenter) + "&keepalive=2&lease=10"


@contextmanager
def _exec_docker():
    with containers.docker() as docker, docker.debian_container() as name:
        yield prefixes.target(*docker.command, "exec", "-i", name) + "&keepalive=2&lease=10"


CANDIDATES = {
    "local": partial(_plain, "local"),
    "ssh": partial(_ssh, "asyncssh"),
    "openssh": partial(_ssh, "openssh"),
    "pty": partial(_plain, "pty"),
    "daytona": _daytona,
    "namespace": partial(_plain, "namespace"),
    "docker": partial(_new_container, containers.docker),
    "podman": partial(_new_container, containers.podman),
    "exec_sudo": _exec_sudo,
    "exec_nsenter": _exec_nsenter,
    "exec_docker": _exec_docker,
    "gemini": partial(_plain, "--provider=gemini"),
    "openai": partial(_plain, "--provider=openai"),
    "anthropic": partial(_plain, "--provider=anthropic"),
}


def table():
    columns = {}
    for name in CANDIDATES:
        certificate = json.loads((CERTIFICATES / f"{name}.json").read_text())
        assert certificate["certified"], name
        heading = name + ("\\*" if name in _STAND_INS else "")
        columns[heading] = {g["id"]: _MARKS[g["status"]] for g in certificate["guarantees"]}
    guarantees = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    rows += [[name, *(marks.get(name, "") for marks in columns.values())] for name in guarantees]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main(names):
    CERTIFICATES.mkdir(parents=True, exist_ok=True)
    for name in names or CANDIDATES:
        with CANDIDATES[name]() as argument:
            path = CERTIFICATES / f"{name}.json"
            subprocess.run([SANDLINE, "certify", argument, "--json", path], check=True)
    if missing := [name for name in CANDIDATES if not (CERTIFICATES / f"{name}.json").exists()]:
        print(f"the manual's table also needs: {' '.join(missing)}")
        return
    page = ROOT / "docs/contract.md"
    between = r"(?s)(?<=<!-- table -->\n).*(?=<!-- end of table -->)"
    page.write_text(re.sub(between, lambda old: f"\n{table()}\n", page.read_text()))


if __name__ == "__main__":
    main(sys.argv[1:])
