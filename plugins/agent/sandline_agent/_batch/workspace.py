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
        """Undo `claim`, for a directory in which the agent did nothing."""
        ours = _MARKER if self.directory == "." else self.directory
        await self.box.run(["rm", "-rf", "--", ours], check=True)

    async def put(self, files: Files) -> None:
        for destination, source in files.items():
            if isinstance(source, Text):
                await self.box.write_file(self._resolve(destination), source.text)
            else:
                await self.box.upload(source, self._resolve(destination))

    async def prepare_check(self, task: Task) -> None:
        """Install `check_files` so that processes and files left by the agent cannot alter them."""
        if not task.keep_processes:
            await self.box.end_processes()
        await self._restore()
        # Upload under temporary names: on a local target, a destination may be its own source.
        parents_first = sorted(task.check_files, key=posixpath.normpath)
        staged = {path: f".sandline-{secrets.token_hex(8)}" for path in parents_first}
        if staged:
            await self.put({name: task.check_files[path] for path, name in staged.items()})
            moves = ((name, posixpath.normpath(path)) for path, name in staged.items())
            await self._restore(*itertools.chain(*moves))

    def _resolve(self, destination: str) -> str:
        return posixpath.join(self.directory, posixpath.normpath(destination))

    async def _restore(self, *moves: str) -> None:
        await self.box.run(["/bin/sh", "-c", _RESTORE, "sh", self.directory, *moves], check=True)


def score_of(task: Task, check: CommandResult) -> float:
    """Return the check's score, or raise ValueError if it did not produce one."""
    status = check.returncode
    if status in (126, 127):
        raise ValueError(f"the check could not start a program (exit status {status})")
    if status > 127:
        raise ValueError(f"the check was killed (exit status {status})")
    if task.score_from == "status":
        return float(status == 0)
    if status:
        raise ValueError(
            f"the check must exit with 0 and print a score, but it exited with {status}"
        )
    try:
        score = float(check.stdout.rstrip().rpartition(b"\n")[2])
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise ValueError("the last line of the check's stdout is not a finite number")
    return score
