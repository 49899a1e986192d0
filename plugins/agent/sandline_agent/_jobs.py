"""The tools for jobs. A tool's docstring is sent to the model as its description."""

import asyncio
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from sandline import CommandResult, CommandTimeout, Job, OutputDropped, Reader
from sandline.plugin import together
from sandline_agent._builtin import SandboxTools

# Each read replays all that a job has kept, so this is less than the kernel's default.
_KEPT = 1 << 20


@dataclass
class _Tail:
    """The end of a stream, and how many bytes came before it."""

    data: bytearray = field(default_factory=bytearray)
    skipped: int = 0

    async def follow(self, stream: Reader) -> None:
        while True:
            try:
                async for chunk in stream:
                    self.data += chunk
                    self.skipped += max(0, len(self.data) - _KEPT)
                    del self.data[:-_KEPT]
                return
            except OutputDropped as gap:
                self.data, self.skipped = bytearray(), gap.offset + gap.size


@dataclass(frozen=True)
class JobTools:
    tools: SandboxTools

    async def start_job(self, command: str) -> str:
        """Start a long command, such as a build or a server, and return its job id at once.

        It runs in a fresh shell in the starting directory, with no input and no time limit. It can
        outlive this conversation, so remove it when it is no longer needed.
        """
        argv, settings = self.tools.fresh_shell(command)
        job = await self.tools.box.start(argv, max_output=_KEPT, **settings)
        return f"Started job {job.id}"

    async def read_job(
        self,
        id: str,
        wait: Annotated[float, Field(ge=1, le=600, description="Seconds to wait for its end")] = 1,
    ) -> str:
        """Return a job's output so far, and whether it has ended."""
        jobs = await self.tools.box.jobs()
        has_ended = any(job.id == id and job.returncode is not None for job in jobs)
        stdout, stderr, status = _Tail(), _Tail(), None
        with suppress(CommandTimeout):  # the job's own timeout, which its status shows too
            async with self.tools.box.attach(id) as process:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if has_ended else wait):
                        await together(stdout.follow(process.stdout), stderr.follow(process.stderr))
                        status = await process.wait_status()
        state = "is still running" if status is None else "has ended"
        if skipped := stdout.skipped + stderr.skipped:
            state += f"; its first {skipped:,} bytes of output were not kept"
        result = CommandResult(
            returncode=status or 0, stdout=bytes(stdout.data), stderr=bytes(stderr.data)
        )
        return self.tools.describe(result, f"[the job {state}]")

    async def list_jobs(self) -> str:
        """List this account's jobs, including those that other programs started."""
        return "\n".join(map(_row, await self.tools.box.jobs())) or "[no jobs]"

    async def remove_job(self, id: str) -> str:
        """Kill a job if it is still running, and discard its output."""
        await self.tools.box.remove_job(id)
        return f"Removed job {id}"


def _row(job: Job) -> str:
    state = "running" if job.returncode is None else f"exit status {job.returncode}"
    is_script = job.command[:2] == ("/bin/sh", "-c")
    command = job.command[-1].strip() if is_script else shlex.join(job.command)
    return f"{job.id} [{'lost' if job.lost else state}] {command[:200]!r}"
