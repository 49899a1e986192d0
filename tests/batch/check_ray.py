"""Batches on Ray: a new instance, and a cluster of two nodes on this machine."""

import asyncio
import ctypes
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from sandline_agent import read_trace
from tests.batch.rig import PRICES, wait_for_row
from tests.container.support import write_context
from tests.support.contract import counts
from tests.support.plugins import SANDLINE
from tests.support.processes import is_alive, until
from tests.support.programs import need, need_root
from tests.test_docs import commands

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
# Prints the address. At a line on stdin, kills the worker node and prints the ids of its processes.
CLUSTER = """
import sys
from ray.cluster_utils import Cluster
import psutil  # Ray's own copy

small = dict(num_cpus=1, object_store_memory=100_000_000)
cluster = Cluster(initialize_head=True, head_node_args=dict(include_dashboard=False, **small))
worker = cluster.add_node(**small)
print(cluster.address, flush=True)
if sys.stdin.readline():
    processes = psutil.Process(worker.all_processes["raylet"][0].process.pid).children()
    cluster.remove_node(worker, allow_graceful=False)
    print(*[process.pid for process in processes], flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def network(name):
    return Path("/proc/thread-self/net", name).read_text().splitlines()


@pytest.fixture(scope="module", autouse=True)
def only_loopback(tmp_path_factory):
    """Turn off Ray's questions to the outside, and leave it no network to ask them on."""
    need_root()
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    home = tmp_path_factory.mktemp("home")
    # Without this file a head node asks the clouds' metadata services, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as short:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_TMPDIR", short)  # it holds sockets, whose paths are limited
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "none")  # or it reports that they are off
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # no search for its own address
        yield
    names, counts = network("snmp")[:2]
    assert dict(zip(names.split(), counts.split(), strict=True))["OutNoRoutes"] == "0"


@contextmanager
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as process:

        def kill_worker_node():
            print(file=process.stdin, flush=True)
            pids = process.stdout.readline().split()
            assert pids
            # They outlive the node by up to a second, which is long enough to finish a task.
            asyncio.run(until(lambda: not any(map(is_alive, pids))))

        yield process.stdout.readline().strip(), kill_worker_node


def comparable(rig):
    varying = {"time", "seconds", "directory"}
    return {
        name: (
            row.model_dump(exclude=varying),
            [(e.type, getattr(e, "score", None)) for e in read_trace(rig.output / row.trace)],
        )
        for name, row in rig.rows.items()
    }


def test_a_new_instance_gives_the_same_rows_and_traces(rig, tmp_path):
    tree = tmp_path / "tree"
    tree.mkdir()
    (tree / "run").write_text("#!/bin/sh\necho $WHO\n")
    (tree / "run").chmod(0o755)
    (tree / "link").symlink_to("run")
    rig.endpoint.replies["nothing"] = rig.endpoint.says("")
    rig.write(
        empty={"prompt": "nothing", "check": "false"},
        files={"prompt": "true", "files": {".": "tree"}, "check": "test -L link && ./link"},
        refused={"prompt": "refuse", "check": "true"},
        down={"prompt": "true", "target": "local:/absent"},
    )
    assert rig.run("-e", "WHO=me", *PRICES) == 1
    here, rig.output = comparable(rig), tmp_path / "on-ray"
    result = rig.finish("-e", "WHO=me", *PRICES, "-o", rig.output, "--ray")
    assert result.returncode == 1, result.stderr
    assert comparable(rig) == here
    assert rig.rows["files"].check.stdout == "me\n"
    assert rig.verdicts["empty"] == ("model_error", 0)


def test_a_build_context_travels_with_its_task(rig, tmp_path, docker):
    write_context(tmp_path / "context", "COPY given /", given="42")
    target = docker.new("build=context")
    rig.write(a={"prompt": "true", "target": target, "check": "grep -x 42 /given"})
    assert rig.finish("--ray").returncode == 0
    assert rig.verdicts == {"a": ("completed", 1)}


def test_mistakes_and_ctrl_c_are_as_clean_as_without_ray(rig, work):
    os.mkfifo(work / "signal")
    rig.write(a="trap 'echo >../ended' TERM; echo >../signal; sleep 99 & wait")
    result = rig.finish("--ray", "127.0.0.1:9")  # nothing listens in our new network
    assert (result.returncode, result.stderr.count("\n")) == (125, 1), result.stderr
    with cluster() as (address, _):
        result = rig.finish("--ray", address, "--on", "local:/absent")
        assert (result.returncode, result.stderr.count("\n")) == (125, 1), result.stderr
        assert "on a Ray worker" in result.stderr
        with rig.start("--ray", address) as process:
            (work / "signal").read_text()
            process.send_signal(signal.SIGINT)
            said = process.communicate()[1]
        assert (process.returncode, said.count("\n"), rig.rows) == (130, 1, {}), said
        assert (work / "ended").exists()


@counts(80, 200)
def test_tasks_in_namespaces_survive_a_killed_node_and_a_killed_driver(rig, count):
    need("bwrap")
    rig.target = "namespace:"
    rig.write_many(count)
    with cluster() as (address, kill_worker_node):
        arguments = "--ray", address, "-j", 6, *PRICES
        with rig.start(*arguments) as process:
            wait_for_row(process, count // 8)
            sockets = [line.split() for name in ("tcp", "tcp6") for line in network(name)[1:]]
            listening = {row[1].split(":")[0] for row in sockets if row[3] == "0A"}
            assert {address[-8:] for address in listening} == {"0100007F"}
            with rig.endpoint.holding(6):  # of which the head node has room for four
                kill_worker_node()
            wait_for_row(process, count * 3 // 4)
            # Ray may take longer than that to miss the node.
            assert all(rig.endpoint.restarts.acquire(timeout=300) for _ in range(2))
            process.kill()
        retried, finished = rig.started_again(), rig.rows.keys()
        assert len(retried) >= 2
        assert count * 3 // 4 <= len(finished) < count
        result = rig.finish(*arguments)
    assert result.returncode == 0, result.stderr
    print(result.stdout, "retried by Ray:", retried)
    rig.assert_all_are_there(count)
    assert not finished & (rig.started_again() - retried)


def test_the_command_in_the_manual_runs(rig, monkeypatch):
    need("bwrap")
    (line,) = [line for line in commands("docs/batch.md") if "--ray" in line]
    rig.write(a={"prompt": "touch made", "check": "test -e made"})
    monkeypatch.setenv("OPENAI_BASE_URL", rig.endpoint.url)
    with cluster() as (address, _):
        _, *arguments = line.replace("head.example:6379", address).split()
        subprocess.run([SANDLINE, *arguments], cwd=rig.file.parent, check=True)
    assert rig.verdicts == {"a": ("completed", 1)}
