"""Starting from a snapshot, beside uploading the same files to a sandbox that is already open."""

import random
import statistics
import tempfile
import time
from pathlib import Path

import sandline
from benchmarks.measure import Row

FILES, SIZE = 2000, 50_000
_COUNT = "cat /workspace/tree/*/* | wc -c"


async def snapshot_copy():
    times = {"sandline": [], "uploading them": []}
    with tempfile.TemporaryDirectory() as tree:
        for number in range(FILES):
            (path := Path(tree, str(number % 40), str(number))).parent.mkdir(exist_ok=True)
            path.write_bytes(random.Random(number).randbytes(SIZE))
        for _ in range(5):
            async with sandline.connect("namespace:?private_root") as box:
                started = time.perf_counter()
                await box.upload(tree, "/workspace/tree")
                times["uploading them"].append(time.perf_counter() - started)
                async with box.snapshot() as target:
                    started = time.perf_counter()
                    async with sandline.connect(target) as copy:
                        await copy.run(["true"], check=True)
                        times["sandline"].append(time.perf_counter() - started)
                        assert int((await copy.run(_COUNT)).stdout) == FILES * SIZE
    seconds = {name: statistics.median(values) for name, values in times.items()}
    return Row(f"copy of a namespace with 100 MB in {FILES:,} files", 0.2, seconds)
