"""`python -m benchmarks [WORD...]` times Sandline beside its peers.

With words, only the cases whose names hold one of them run. A whole run redraws the docs' chart.
"""

import asyncio
import dataclasses
import json
import os
import platform
import sys
from pathlib import Path

from benchmarks import cases, chart
from benchmarks.peers import connected
from sandline_contract import FaultProxy
from tests.support import sshd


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
        times = ", ".join(f"{name} {value * 1000:.1f} ms" for name, value in row.seconds.items())
        verdict = "" if row.goal is None or row.ratio <= row.goal else f" (MISSES {row.goal})"
        print(f"{row.work}: {row.ratio:.3f}{verdict}; {times}", flush=True)
    return rows


rows = asyncio.run(report())
results = {
    "version": 1,
    "machine": {"cores": os.cpu_count(), "arch": platform.machine(), "python": sys.version},
    "rows": [
        dataclasses.asdict(row) | {"peer": row.fastest_peer, "ratio": row.ratio} for row in rows
    ],
}
Path("build").mkdir(exist_ok=True)
Path("build/benchmarks.json").write_text(json.dumps(results, indent=2) + "\n")
if not sys.argv[1:]:
    chart.draw(rows, "docs/benchmarks.svg")
