"""A task's directory in its sandbox: claiming it, filling it, and checking the work in it."""

import itertools
import math
import posixpath
import secrets
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

from sandline import CommandResult, Sandbox, SandlineError
from sandline_agent._batch.tasks import Files, Task, Text

_CLAIM, _RESTORE = (
    files("sandline_agent._batch").joinpath(name).read_text() for name in ("claim.sh", "restore.sh")
)
_MARKER = ".sandline-used"
_ALREADY_USED = 100


@dataclass(frozen=True)
class Workspace:
    box: Sandbox
    directory: str

    @classmethod
    async def claim(cls, box: Sandbox, *, in_place: bool) -> Self:
        if "disposable" in box.capabilities:
            return cls(box, ".")
        arguments = [_MARKER, f"sandline-{secrets.token_hex(6)}", "yes" if in_place else ""]
        result = await box.run(["/bin/sh", "-c", _CLAIM, "sh", *arguments])
        if result.returncode == _ALREADY_USED:
            raise SandlineError(
                "another attempt has worked in the target's directory; restore its files and "
                f"remove {_MARKER} from it"
            )
        if result.returncode:
            why = result.stderr.decode(errors="replace").strip()
            raise SandlineError(f"the target's directory must be writable ({why})")
        return cls(box, result.stdout.decode().strip())

    async def release(self) -> None:
        """Give back a directory in which nothing was done."""
        ours = _MARKER if self.directory == "." else self.directory
        await self.box.run(["rm", "-rf", "--", ours], check=True)

    async def put(self, files: Files) -> None:
        for destination, source in files.items():
            if isinstance(source, Text):
                await self.box.write_file(self._place(destination), source.text)
            else:
                await self.box.upload(source, self._place(destination))

    async def prepare_check(self, task: Task) -> None:
        """Nothing that the agent left, running or lying in their place, may alter these files."""
        if not task.keep_processes:
            await self.box.end_processes()
        await self._restore()
        # By way of other names, since on this machine a path may be its own source.
        parents_first = sorted(task.check_files, key=posixpath.normpath)
        staged = {path: f".sandline-{secrets.token_hex(8)}" for path in parents_first}
        if staged:
            await self.put({name: task.check_files[path] for path, name in staged.items()})
            moves = ((name, posixpath.normpath(path)) for path, name in staged.items())
            await self._restore(*itertools.chain(*moves))

    def _place(self, destination: str) -> str:
        return posixpath.join(self.directory, posixpath.normpath(destination))

    async def _restore(self, *moves: str) -> None:
        await self.box.run(["/bin/sh", "-c", _RESTORE, "sh", self.directory, *moves], check=True)


def score_of(task: Task, check: CommandResult) -> float:
    """Raises ValueError if the check gave no verdict."""
    status = check.returncode
    if status in (126, 127):
        raise ValueError(f"the check could not start a program (exit status {status})")
    if status > 127:
        raise ValueError(f"the check was killed (exit status {status})")
    if task.score_from == "status":
        return float(status == 0)
    if status:
        raise ValueError(f"the check was to print a score, but exited with {status}")
    try:
        score = float(check.stdout.rstrip().rpartition(b"\n")[2])
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise ValueError("the last line of the check's stdout is not a finite number")
    return score
