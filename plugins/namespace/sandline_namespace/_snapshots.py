"""Snapshots of namespaces. `_store.py` does the work on the host."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from sandline import ConnectFailed, ConnectionLost, Process, Sandbox, SandlineError
from sandline.plugin import LauncherOptions, PruneRequest, SnapshotRequest, uninterrupted
from sandline_namespace._options import NamespaceOptions

_STORE = files("sandline_namespace").joinpath("_store.py").read_text()


class Store:
    def __init__(self, host: Sandbox, python: list[str]) -> None:
        self._host = host
        self._program = [*python, _STORE]

    @asynccontextmanager
    async def save(
        self,
        address: tuple[str, str],
        plan: dict[str, Any],
        options: NamespaceOptions,
        request: SnapshotRequest,
    ) -> AsyncIterator[str]:
        settings = {name: plan[name] for name in ("root", "network", "filter")}
        # Through a writable mount, copies would see one another's writes.
        settings["mount"] = [mount for mount in plan["mount"] if not mount["writable"]]
        given = options.model_fields_set & LauncherOptions.model_fields.keys()
        async with self._holding("save", *address, json.dumps(settings)) as process:
            if not (line := await process.stdout.readline()):
                raise ConnectFailed(f"cannot save the snapshot: {await _complaint(process)}")
            if request.keep:
                await process.stdin.write("keep\n")
                if await process.wait():
                    raise ConnectFailed(f"cannot keep the snapshot: {await _complaint(process)}")
            query = {"snapshot": json.loads(line)} | options.model_dump(include=given)
            yield f"namespace:?{urlencode(query, safe='/', quote_via=quote)}"

    @asynccontextmanager
    async def use(self, directory: str) -> AsyncIterator[dict[str, Any]]:
        """Yield a snapshot's settings, and keep its files until the block ends."""
        async with self._holding("use", directory) as process:
            if not (line := await process.stdout.readline()):
                raise ConnectFailed(await _complaint(process))
            yield json.loads(line)

    async def prune(self, request: PruneRequest[Any]) -> None:
        flags = ["dry-run"] * request.dry_run + ["kept"] * request.images
        async with self._host.spawn([*self._program, "prune", *flags]) as process:
            while line := await process.stdout.readline():
                request.report(f"snapshot {json.loads(line)}")
            if await process.wait():
                raise ConnectFailed(f"cannot prune snapshots: {await _complaint(process)}")

    @asynccontextmanager
    async def _holding(self, *words: str) -> AsyncIterator[Process]:
        async with self._host.spawn([*self._program, *words]) as process:
            try:
                yield process
            except BaseException:
                with suppress(SandlineError):  # must not replace the caller's own exception
                    await uninterrupted(_let_go(process))
                raise
            if await uninterrupted(_let_go(process)):
                raise ConnectionLost(
                    "could not confirm that the snapshot is gone; run `sandline prune` later: "
                    + await _complaint(process)
                )


async def _let_go(process: Process) -> int:
    """Ending the process with a signal could cut a large removal short."""
    await process.stdin.close()
    return await process.wait()


async def _complaint(process: Process) -> str:
    text = (await process.stderr.read()).decode(errors="replace").strip()[-400:]
    return text if text.isprintable() else repr(text)
