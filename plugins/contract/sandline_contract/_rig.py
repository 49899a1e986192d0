"""What every transport test works with: an open sandbox and a scratch directory in it."""

import asyncio
import hashlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any, NoReturn

import pytest

import sandline
from sandline.plugin import Capability
from sandline_contract._subject import LinkControl, Subject

KIB, MIB = 1 << 10, 1 << 20
ALL_BYTES = bytes(range(256))

_HANG_SECONDS = 150
_POLL_SECONDS = 0.03


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def assert_same(got: bytes, expected: bytes) -> None:
    """Compare without asking pytest to diff megabytes."""
    if got != expected:
        pairs = enumerate(zip(got, expected, strict=False))
        at = next((index for index, (a, b) in pairs if a != b), min(len(got), len(expected)))
        raise AssertionError(
            f"expected {len(expected):,} bytes and got {len(got):,}; from offset {at:,}, "
            f"expected {expected[at : at + 32]!r} and got {got[at : at + 32]!r}"
        )


def not_supported(reason: str) -> NoReturn:
    pytest.skip(f"not supported: {reason}")


def not_checked(reason: str) -> NoReturn:
    pytest.skip(f"not checked: {reason}")


async def eventually(
    condition: Callable[[], Awaitable[object]], what: str, limit: float = 30
) -> None:
    deadline = asyncio.get_running_loop().time() + limit
    while not await condition():
        assert asyncio.get_running_loop().time() < deadline, f"waited {limit:g} s for {what}"
        await asyncio.sleep(_POLL_SECONDS)


class Rig:
    box: sandline.Sandbox
    dir: str
    """The scratch directory in the sandbox."""

    def __init__(self, subject: Subject, local_dir: Path) -> None:
        self.subject = subject
        self.local_dir = local_dir

    def connect(self, **settings: Any) -> AbstractAsyncContextManager[sandline.Sandbox]:
        subject = self.subject
        return sandline.connect(
            subject.target, via=subject.via, options=subject.options, **settings
        )

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self.connect() as self.box:
            made = await self.box.run('mktemp -d "${TMPDIR:-/tmp}/sandline-contract.XXXXXX"')
            assert made.returncode == 0, f"cannot make a scratch directory: {made.stderr!r}"
            self.dir = made.stdout.decode().strip()
            # Nothing is removed on the word of a transport that adds to the output.
            assert self.dir.rpartition("/")[2].startswith("sandline-contract."), made.stdout
            try:
                yield
            finally:
                await self.box.run(["sh", "-c", 'chmod -R u+rwx "$0"; rm -rf "$0"', self.dir])

    def path(self, name: str) -> str:
        return f"{self.dir}/{name}"

    async def run(self, command: str | list[str], **settings: Any) -> sandline.CommandResult:
        return await self.box.run(command, cwd=self.dir, **settings)

    def spawn(
        self, command: str | list[str], **settings: Any
    ) -> AbstractAsyncContextManager[sandline.Process]:
        return self.box.spawn(command, cwd=self.dir, **settings)

    async def sh(self, script: str, *arguments: str, **settings: Any) -> str:
        """Run a script that must succeed in the scratch directory, and return its output."""
        result = await self.run(["sh", "-c", script, "sh", *arguments], check=True, **settings)
        return result.stdout.decode(errors="surrogateescape").removesuffix("\n")

    async def holds(self, script: str, *arguments: str) -> bool:
        return (await self.run(["sh", "-c", script, "sh", *arguments])).returncode == 0

    async def digest(self, name: str) -> str:
        return (await self.sh('sha256sum <"$1"', name)).split()[0]

    async def names(self, directory: str = ".") -> list[str]:
        return sorted((await self.sh('ls -A -- "$1"', directory)).split())

    async def is_root(self) -> bool:
        """Whether commands override file permissions, which root without capabilities cannot."""
        return await self.holds("grep -q '^CapEff:.*[2367abef]$' /proc/$$/status")

    async def wait_for_file(self, name: str) -> None:
        await eventually(lambda: self.holds('[ -s "$1" ]', name), f"the file {name}")

    async def wait_until_still(self, name: str) -> int:
        """Return a file's size once it has stopped growing."""
        await self.wait_for_file(name)
        sizes: list[str] = []
        while len(sizes) < 10 or len(set(sizes[-10:])) > 1:
            sizes.append(await self.sh('wc -c <"$1"', name))
            await asyncio.sleep(_POLL_SECONDS)
        return int(sizes[-1])

    async def alive(self, pids: list[str]) -> list[str]:
        script = 'for p; do grep -qs "^State:.[^ZX]" "/proc/$p/status" && echo "$p"; done; true'
        return (await self.sh(script, *pids)).split()

    async def wait_until_dead(self, pids: list[str], limit: float = 30) -> None:
        async def dead() -> bool:
            return not await self.alive(pids)

        await eventually(dead, f"processes {pids} to end", limit)

    async def sees_the_same_machine(self, other: sandline.Sandbox) -> bool:
        """False for a target that makes a new sandbox for each connection."""
        return (await other.run(["test", "-d", self.dir])).returncode == 0

    def need(self, capability: Capability) -> None:
        if capability not in self.box.capabilities:
            not_supported(f"the sandbox has no {capability}")

    def link(self, method: str) -> LinkControl:
        self.need("link")
        link = self.subject.link
        if link is None or getattr(type(link), method) is getattr(LinkControl, method):
            not_checked(f"it takes a Subject whose link has {method}()")
        return link


def contract_test(
    test: Callable[[Any, Rig], Coroutine[Any, Any, None]],
) -> Callable[[Any, str | Subject, Path], None]:
    """Make a plain pytest test, which needs no async plugin, of one that takes a `Rig`."""

    def run(self: Any, target: str | Subject, tmp_path: Path) -> None:
        async def main() -> None:
            rig = Rig(Subject(target) if isinstance(target, str) else target, tmp_path)
            try:
                async with asyncio.timeout(_HANG_SECONDS) as deadline, rig.opened():
                    await test(self, rig)
            except TimeoutError as error:
                if deadline.expired():
                    raise AssertionError(f"it hung for {_HANG_SECONDS} s") from error
                raise

        asyncio.run(main())

    run.__name__, run.__doc__ = test.__name__, test.__doc__
    return run
