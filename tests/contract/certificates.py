"""`python -m tests.contract.certificates [NAME...]` certifies our plugins, with --long.

It writes the certificates to build/certificates, and a table of them into the manual.
"""

import json
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.support import containers, daytona, prefixes, sshd
from tests.support.plugins import SANDLINE
from tests.support.programs import need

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
        service.control("give_disks", bwrap=str(need("bwrap")))
        yield "daytona:?api=v2&image=debian:12&keepalive=2&lease=10"


@contextmanager
def _new_container(start_engine):
    with start_engine() as engine:
        yield engine.new() + "&memory=1G&keepalive=2&lease=10"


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
    "namespace": partial(_plain, "namespace:?private_root"),
    "docker": partial(_new_container, containers.docker),
    "podman": partial(_new_container, containers.podman),
    "exec_sudo": _exec_sudo,
    "exec_nsenter": _exec_nsenter,
    "exec_docker": _exec_docker,
    "gemini": partial(_plain, "--provider=gemini"),
    "openai": partial(_plain, "--provider=openai"),
    "anthropic": partial(_plain, "--provider=anthropic"),
}


def _mark(guarantee):
    is_partial = any(check["status"] == "not checked" for check in guarantee["checks"])
    return "(✓)" if is_partial and guarantee["status"] == "held" else _MARKS[guarantee["status"]]


def table():
    columns = {}
    for name in CANDIDATES:
        certificate = json.loads((CERTIFICATES / f"{name}.json").read_text())
        assert certificate["certified"], name
        heading = name + ("\\*" if name in _STAND_INS else "")
        columns[heading] = {g["id"]: _mark(g) for g in certificate["guarantees"]}
    guarantees = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    rows += [[name, *(marks.get(name, "") for marks in columns.values())] for name in guarantees]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def certify(name):
    with CANDIDATES[name]() as argument:
        command = [SANDLINE, "certify", argument, "--long", "--json", CERTIFICATES / f"{name}.json"]
        result = subprocess.run(command, capture_output=True, text=True)
    lines = result.stdout.splitlines()
    print(f"{name}:", result.stdout + result.stderr[-400:] if result.returncode else lines[-1])
    sys.stdout.flush()
    return result.returncode


def main(names):
    CERTIFICATES.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(4) as pool:  # each spends minutes waiting
        if any(list(pool.map(certify, names or CANDIDATES))):
            sys.exit("not every plugin was certified")
    if missing := [name for name in CANDIDATES if not (CERTIFICATES / f"{name}.json").exists()]:
        print(f"the manual's table also needs: {' '.join(missing)}")
        return
    page = ROOT / "docs/contract.md"
    between = r"(?s)(?<=<!-- table -->\n).*(?=<!-- end of table -->)"
    page.write_text(re.sub(between, lambda old: f"\n{table()}\n", page.read_text()))


if __name__ == "__main__":
    main(sys.argv[1:])
