"""`python -m benchmarks [WORD...]` times Sandline beside its peers.

With words, only the cases whose names hold one of them run, and replace their earlier results.
"""

import asyncio
import dataclasses
import json
import os
import platform
import sys
from pathlib import Path

from benchmarks import cases, chart
from benchmarks.measure import Row
from benchmarks.peers import connected
from sandline_contract import FaultProxy
from tests.support import sshd

RESULTS = Path("build/benchmarks.json")


def chosen(group):
    return [case for case in group if any(word in case.__name__ for word in sys.argv[1:] or [""])]


async def measure():
    with sshd.openssh() as server, FaultProxy(server.port, round_trip=0.05) as proxy:
        for group, port in ((chosen(cases.FAR), proxy.port), (chosen(cases.NEAR), server.port)):
            if group:
                async with connected(server, port) as peers:
                    for case in group:
                        yield await case(peers)
    for case in chosen(cases.ALONE):
        yield await case()


async def report():
    rows = []
    async for row in measure():
        rows.append(row)
        print(row, flush=True)
    return rows


def earlier():
    stored = json.loads(RESULTS.read_text())["rows"] if sys.argv[1:] and RESULTS.exists() else []
    return [Row(row["work"], row["goal"], row["seconds"], row.get("against")) for row in stored]


rows = {(row.work, *row.seconds): row for row in [*earlier(), *asyncio.run(report())]}.values()
results = {
    "version": 1,
    "machine": {"cores": os.cpu_count(), "arch": platform.machine(), "python": sys.version},
    "rows": [dataclasses.asdict(r) | {"peer": r.peer, "ratio": r.ratio} for r in rows],
}
RESULTS.parent.mkdir(exist_ok=True)
RESULTS.write_text(json.dumps(results, indent=2) + "\n")
if len(rows) == len(cases.FAR + cases.NEAR + cases.ALONE):
    chart.draw(rows, "docs/benchmarks.svg")
