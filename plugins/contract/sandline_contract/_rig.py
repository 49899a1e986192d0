"""Helpers for transport tests. A `Rig` gives each test an open sandbox and a scratch directory."""

import asyncio
import json
import reprlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import pytest

import sandline
from sandline.plugin import Capability, Target
from sandline_contract._skips import allowing_skips, not_checked, not_supported
from sandline_contract._subject import LinkControl, Subject

_T = TypeVar("_T")
_Test = Callable[[Any, "Rig"], Coroutine[Any, Any, None]]

SCRATCH_NAME = "sandline-contract."

_POLL_SECONDS = 0.03
_SEARCH = """read -r secret
recent=$(find /tmp "${TMPDIR:-/tmp}" /var/tmp /dev/shm ~ . -maxdepth 2 -type f -newer marker \\
    -size -999k 2>/dev/null)
echo "$secret" | grep -lsz -f - /proc/[0-9]*/cmdline ~/.*history $recent; true"""
_CLIENT = """
import asyncio, json, sys, sandline
target, via, options, *arguments = json.load(sys.stdin)
def connect():
    return sandline.connect(target, via=via, options=options)
async def start():
    async with connect() as box:
        print("connected", flush=True)
        await main(box, *arguments)
asyncio.run(start())
"""


@dataclass
class _Settings:
    """Settings that `sandline certify` overrides in the child process that runs the tests."""

    hang_seconds: float = 150
    quiet_seconds: float = 1
    """How long a command stays quiet. Only `certify` can wait beside the other tests."""
    scratch_prefix: str = SCRATCH_NAME


settings = _Settings()


def assert_same(got: bytes, expected: bytes) -> None:
    """Assert that the bytes are equal. A plain assert would make pytest diff megabytes."""
    if got != expected:
        pairs = enumerate(zip(got, expected, strict=False))
        at = next((index for index, (a, b) in pairs if a != b), min(len(got), len(expected)))
        raise AssertionError(
            f"expected {len(expected):,} bytes and got {len(got):,}; from offset {at:,}, "
            f"expected {expected[at : at + 32]!r} and got {got[at : at + 32]!r}"
        )


async def read_exactly(stream: sandline.Reader, size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (chunk := await stream.read(size - len(data))):
        data += chunk
    return bytes(data)


async def eventually(
    condition: Callable[[], Awaitable[object]], what: str, limit: float = 30
) -> None:
    deadline = asyncio.get_running_loop().time() + limit
    while not await condition():
        assert asyncio.get_running_loop().time() < deadline, f"waited {limit:g} s for {what}"
        await asyncio.sleep(_POLL_SECONDS)


class Rig:
    """One test's sandbox, with helpers that run commands in its scratch directory."""

    box: sandline.Sandbox
    dir: str
    """The scratch directory in the sandbox."""

    def __init__(self, subject: Subject, local_dir: Path) -> None:
        self.subject = subject
        self.local_dir = local_dir
        self.last_command = ""
        self._opening = AsyncExitStack()

    def connect(self, **more: Any) -> AbstractAsyncContextManager[sandline.Sandbox]:
        subject = self.subject
        return sandline.connect(subject.target, via=subject.via, options=subject.options, **more)

    async def reopen(self, **options: object) -> None:
        """Go on with a new connection that has further options, and a new scratch directory."""
        await self._opening.aclose()
        self.subject = replace(self.subject, options={**self.subject.options, **options})
        await self._opening.enter_async_context(self._open())

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self._opening:
            await self._opening.enter_async_context(self._open())
            yield

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[None]:
        async with self.connect() as self.box:
            template = f"${{TMPDIR:-/tmp}}/{settings.scratch_prefix}XXXXXX"
            made = await self.box.run(f'mktemp -d "{template}"')
            assert made.returncode == 0, f"cannot make a scratch directory: {made.stderr!r}"
            self.dir = made.stdout.decode().strip()
            # A faulty transport may alter the output, so check the path before `rm -rf` gets it.
            assert self.dir.rpartition("/")[2].startswith(SCRATCH_NAME), made.stdout
            remove = ["sh", "-c", 'chmod -R u+rwx "$0"; rm -rf "$0"', self.dir]
            try:
                yield
            except BaseException:
                with suppress(Exception):  # which must not replace the test's own failure
                    await self.box.run(remove)
                raise
            await self.box.run(remove)

    def option(self, name: str) -> object:
        """Return an option's value from the subject or its target string, or None if unset."""
        return (Target.parse(self.subject.target)[1] | dict(self.subject.options)).get(name)

    def seconds(self, option: str, default: float) -> float:
        return float(str(self.option(option) or default))

    @asynccontextmanager
    async def client(
        self, program: str, *arguments: str
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Run a Sandline client in a separate process, and kill it when the block ends.

        `program` is Python source that defines `async def main(box, *arguments)`. It can open
        further sandboxes with `connect()`.
        """
        pipe, subject = asyncio.subprocess.PIPE, self.subject
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", program + _CLIENT, stdin=pipe, stdout=pipe
        )
        try:
            assert process.stdin
            assert process.stdout
            settings = [subject.target, subject.via, dict(subject.options), *arguments]
            process.stdin.write(json.dumps(settings).encode())
            process.stdin.close()
            assert await process.stdout.readline() == b"connected\n"
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    @property
    def terminals(self) -> list[tuple[int, int] | None]:
        """The values of `terminal=` with which to repeat a test."""
        return [None, (80, 24)] if "terminal" in self.box.capabilities else [None]

    @staticmethod
    async def soon(call: Awaitable[_T], what: str, limit: float = 20) -> _T:
        try:
            return await asyncio.wait_for(call, limit)
        except TimeoutError as error:
            raise AssertionError(f"waited {limit:g} s for {what}") from error

    def path(self, name: str) -> str:
        return f"{self.dir}/{name}"

    async def run(self, command: str | list[str], **more: Any) -> sandline.CommandResult:
        self._record_command(command, more.get("input"))
        return await self.box.run(command, cwd=self.dir, **more)

    def spawn(
        self, command: str | list[str], **more: Any
    ) -> AbstractAsyncContextManager[sandline.Process]:
        self._record_command(command, None)
        return self.box.spawn(command, cwd=self.dir, **more)

    def _record_command(self, command: str | list[str], data: bytes | str | None) -> None:
        brief = reprlib.Repr()
        brief.maxstring = 120
        self.last_command = brief.repr(command) + (
            f" with {len(data):,} bytes of input" if data else ""
        )

    async def sh(self, script: str, *arguments: str, **more: Any) -> str:
        """Run a script in the scratch directory and return its output. Raise if it fails."""
        result = await self.run(["sh", "-c", script, "sh", *arguments], check=True, **more)
        return result.stdout.decode(errors="surrogateescape").removesuffix("\n")

    async def succeeds(self, script: str, *arguments: str) -> bool:
        return (await self.run(["sh", "-c", script, "sh", *arguments])).returncode == 0

    async def digest(self, name: str) -> str:
        return (await self.sh('sha256sum <"$1"', name)).split()[0]

    async def names(self, directory: str = ".") -> list[str]:
        return sorted((await self.sh('ls -A -- "$1"', directory)).split())

    async def mark_time(self) -> None:
        await self.sh("touch -d @$(($(date +%s) - 2)) marker")

    async def files_that_hold(self, secret: str) -> list[str]:
        """Search command lines, histories, and temporary files that are newer than `mark_time`."""
        return (await self.sh(_SEARCH, input=f"{secret}\n")).splitlines()

    async def is_root(self) -> bool:
        """Whether commands bypass file permissions. Root without Linux capabilities does not."""
        return await self.succeeds("grep -q '^CapEff:.*[2367abef]$' /proc/$$/status")

    async def wait_for_file(self, name: str) -> None:
        await eventually(lambda: self.succeeds('[ -s "$1" ]', name), f"the file {name}")

    async def wait_until_size_is_stable(self, name: str) -> int:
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

        await eventually(dead, f"processes {pids} to exit", limit)

    async def sees_the_same_machine(self, other: sandline.Sandbox) -> bool:
        """Whether `other` sees our scratch directory. False if each connection is a new sandbox."""
        return (await other.run(["test", "-d", self.dir])).returncode == 0

    async def need_same_machine(self, other: sandline.Sandbox) -> None:
        if not await self.sees_the_same_machine(other):
            if "disposable" in self.box.capabilities:
                not_supported("a disposable sandbox ends with its connection, as D1 checks")
            not_checked("each connection is a new sandbox, so one cannot inspect another")

    def need(self, capability: Capability) -> None:
        if capability not in self.box.capabilities:
            not_supported(f"the sandbox does not have the {capability} capability")

    def need_private_input(self) -> None:
        """Skip a search for a secret that would pass only because the secret is encoded."""
        if "polled" in self.box.capabilities:
            not_supported("the sandbox is polled, so values travel in the service's command lines")

    def link(self, method: str) -> LinkControl:
        """Return the subject's `LinkControl`. Skip the test unless it implements `method`."""
        self.need("link")
        link = self.subject.link
        if (
            link
            and method == "drop_message"
            and type(link).drop_message is LinkControl.drop_message
        ):
            not_supported("this connection cannot lose data")
        if link is None or getattr(type(link), method) is getattr(LinkControl, method):
            not_checked(f"the plugin supplies no LinkControl with {method}()")
        return link


def waits(test: _T) -> _T:
    """Mark a test that mostly waits. `certify` runs those in turn, beside the other tests."""
    vars(test)["queue"] = "waiting"
    return test


def waits_long(test: _T) -> _T:
    """Mark a test that `certify` runs beside all others."""
    vars(test)["queue"] = repr(test)
    return test


def long_test(test: _Test) -> Callable[..., None]:
    """A test of the long tier may take ten times as long as an ordinary one."""
    return contract_test(test, allowance=10)


def contract_test(test: _Test, allowance: int = 1) -> Callable[..., None]:
    """Turn an async test that takes a `Rig` into a plain test that needs no async pytest plugin."""

    def run(
        self: Any, target: str | Subject, tmp_path: Path, request: pytest.FixtureRequest
    ) -> None:
        rig = Rig(Subject(target) if isinstance(target, str) else target, tmp_path)

        limit = settings.hang_seconds * allowance

        async def main() -> None:
            try:
                async with asyncio.timeout(limit) as deadline, rig.opened():
                    await test(self, rig)
            except TimeoutError as error:
                if deadline.expired():
                    raise AssertionError(f"it hung for {limit:g} s") from error
                raise

        with allowing_skips(request):
            try:
                asyncio.run(main())
            except Exception as error:
                if rig.last_command:
                    error.add_note(f"last command: {rig.last_command}")
                raise

    run.__name__, run.__doc__ = test.__name__, test.__doc__
    vars(run)["allowance"] = allowance
    return run
