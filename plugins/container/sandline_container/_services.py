"""The services of a Compose project that Sandline started."""

import errno
import os
import re
import secrets
from collections.abc import Iterator, Mapping

from sandline import ConnectionLost, InvalidRequest, SandlineError, Transfer
from sandline.plugin import uninterrupted
from sandline_container._engine import failure
from sandline_container._inspection import Container
from sandline_container._lease import Lease
from sandline_container._scripts import script

_IS_MISSING = re.compile(
    rb"(?i)could not (find the file|be found)|no such container:path|not a dir"
)


class Services(Mapping[str, str]):
    """`box.services` for a Compose project. Maps each other running service to its target."""

    def __init__(self, lease: Lease, containers: list[Container], own: str) -> None:
        self._lease = lease
        self._containers = containers
        self._own = own
        self._targets = {
            name: lease.engine.target_of(container)
            for container in reversed(containers)  # so that the first replica wins
            if container.status == "running" and (name := container.service) != own
        }

    def __getitem__(self, name: str) -> str:
        return self._targets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._targets))

    def __len__(self) -> int:
        return len(self._targets)

    def __repr__(self) -> str:
        return f"<Services {', '.join(self)}>"  # no targets: `engine` may hold a secret

    async def stop(self, name: str) -> None:
        """Stop one service, which may be the sandbox's own, and leave the others running."""
        ids = self._ids(name)
        # The first process of our own service ignores TERM, so waiting would gain nothing.
        flags = ["-t", "0"] if name == self._own else []
        problem = f"the service {name!r} did not stop"
        try:
            await self._lease.engine.call("stop", *flags, *ids, problem=problem, slow=True)
        except SandlineError as error:
            raise ConnectionLost(str(error)) from error

    async def download(
        self, name: str, source: str, destination: str | os.PathLike[str]
    ) -> Transfer:
        """Like `Sandbox.download`, but from a service, even if it has stopped or has no shell."""
        engine, copy = self._lease.engine, f"{self._lease.directory}/{secrets.token_hex(4)}"
        follow = ["--follow-link"] if engine.brand == "docker" else []  # Podman always does
        argv = [*engine.command, "cp", *follow, f"{self._ids(name)[0]}:{source}", "-"]
        try:
            result = await engine.host.run(["sh", "-c", script("copy_out"), "sh", copy, *argv])
            if result.returncode and _IS_MISSING.search(result.stderr):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
            if result.returncode:
                raise ConnectionLost(str(failure(f"cannot copy from {name!r}", result.stderr)))
            return await engine.host.download(
                f"{copy}/files/{os.fsdecode(result.stdout)}", destination
            )
        finally:
            await uninterrupted(engine.host.run(["rm", "-rf", "--", copy]))

    def keep_volumes(self) -> None:
        """Keep the project's named volumes on closing, until `sandline prune` removes them."""
        self._lease.kinds = "not-volumes"

    def _ids(self, name: str) -> list[str]:
        if not (ids := [each.id for each in self._containers if each.service == name]):
            raise InvalidRequest(f"the project has no service {name!r}")
        return ids
