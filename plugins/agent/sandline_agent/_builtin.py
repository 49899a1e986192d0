"""The built-in tools. A tool's docstring is sent to the model as its description."""

import asyncio
import io
import posixpath
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from sandline import CommandResult, CommandTimeout, Image, Sandbox
from sandline_agent._edit import replace
from sandline_agent._images import image_in
from sandline_agent._output import Output, shown_size

# Without --norc, bash runs ~/.bashrc when it detects sshd, and that file may print something.
_EXEC_SHELL = 'command -v bash >/dev/null 2>&1 && exec bash --norc -c "$1"; exec sh -c "$1"'
# Capture more than is shown, so that a key spanning the truncation point can still be redacted.
_REDACTION_MARGIN = 16 * 1024


class ToolFailed(Exception):
    """A tool failed. The message is the complete result."""


@dataclass(frozen=True)
class SandboxTools:
    box: Sandbox
    output: Output
    env: Mapping[str, str]
    command_timeout: float | None
    cwd: str = ""
    shows_images: bool = False
    # An edit reads and then writes, so an overlapping one would be lost.
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def check_settings(self) -> None:
        """Raise now for a bad `cwd` or `env`. In a tool call, only the model would be told."""
        if self.cwd or self.env:
            await self.box.run(":", cwd=self.cwd or None, env=self.env)

    async def execute(self, command: str) -> CommandResult:
        """Run a command with the providers' API keys removed from its environment."""
        argv, settings = self.fresh_shell(command)
        return await self.box.run(argv, **settings, **self.command_limits())

    def fresh_shell(self, command: str) -> tuple[list[str], dict[str, Any]]:
        """Return the argv and the other arguments that run `command` in a shell of its own."""
        unset, settings = self.shell_settings()
        argv = ["/bin/sh", "-c", unset + _EXEC_SHELL, "sh", f" {command}"]  # or a - is an option
        return argv, settings

    def shell_settings(self) -> tuple[str, dict[str, Any]]:
        """Return code that removes the keys' variables, and the arguments for a new shell."""
        withheld = [
            name
            for name in self.output.secrets.variables()
            if name not in self.env and name.isascii() and name.isidentifier() and name != "_"
        ]
        settings = {"env": {**dict.fromkeys(withheld, ""), **self.env}, "cwd": self.cwd or None}
        return "".join(f"unset {name}; " for name in withheld), settings

    def command_limits(self) -> dict[str, Any]:
        size = self.output.limit + _REDACTION_MARGIN
        return {"timeout": self.command_timeout, "max_output": size, "overflow": "truncate"}

    async def shell(self, command: str) -> str:
        """Run a command in a fresh shell (bash, where installed) and return its output.

        It has no input and no terminal. `cd` and variables do not carry over to the next call.
        """
        return await self.report(self.execute(command))

    async def report(self, running: Awaitable[CommandResult], note: str = "") -> str:
        """Wait for a command, and `describe` it."""
        try:
            result = await running
        except CommandTimeout as timeout:
            return self.describe(timeout.result, note, f"[{timeout}, and was ended]")
        return self.describe(result, note)

    def describe(self, result: CommandResult, note: str, ending: str | None = None) -> str:
        """Describe a command's outcome to the model. If it failed, raise that as `ToolFailed`."""
        if result.returncode and not ending:
            ending = f"[exit status {result.returncode}]"
        if result.oom_killed:
            ending = _lines(ending or "", "[out of memory: the sandbox's limit killed a process]")

        labels = filter(None, [note, "\n[stderr]" if result.stderr else "", ending])
        limit = max(0, self.output.limit - sum(len(label.encode()) + 1 for label in labels))
        left_over = limit - shown_size(result.stdout, limit)
        for_stderr = shown_size(result.stderr, max(limit // 2, left_over))
        stdout = self.output.fit(
            result.stdout, dropped=result.stdout_dropped, limit=limit - for_stderr
        )
        stderr = self.output.fit(result.stderr, dropped=result.stderr_dropped, limit=for_stderr)
        text = _lines(stdout, stderr and f"[stderr]\n{stderr}", ending or "") or "[no output]"
        text = _lines(note, text)
        if ending:
            raise ToolFailed(text)
        return text

    async def read_file(
        self,
        path: str,
        offset: Annotated[int, Field(ge=1, description="The first line, counted from 1")] = 1,
        limit: Annotated[int | None, Field(ge=1, description="How many lines")] = None,
    ) -> str | Image:
        """Read a text file, or some of its lines."""
        content = await self.box.read_file(self._resolve(path))
        if not content:
            return "[the file is empty]"
        if self.shows_images and (image := image_in(content)) and not self._has_a_key(content):
            return image
        total = content.count(b"\n") + (not content.endswith(b"\n"))
        if offset > total:
            raise ValueError(f"offset is {offset:,}, and the file has {total:,} lines")
        last = total if limit is None else min(total, offset + limit - 1)
        stream = io.BytesIO(content)
        for _ in range(offset - 1):
            stream.readline()
        start = stream.tell()
        for _ in range(last - offset + 1):
            stream.readline()
        chosen = content[start : stream.tell()]
        room = self.output.limit
        if len(chosen) == len(content) and shown_size(chosen, room + 1) <= room:
            return self.output.fit(chosen)
        note = f"[lines {offset:,} to {last:,} of {total:,}; offset and limit choose lines]"
        return _lines(self.output.fit(chosen, limit=room - len(note) - 1), note)

    async def write_file(self, path: str, content: str) -> str:
        """Create or replace a file. Missing directories are made."""
        if "[redacted]" in content and await self._holds_a_key(path):
            raise ValueError(
                "the file holds a key that you see as [redacted]; use edit_file on its other lines"
            )
        async with self._writing:
            receipt = await self.box.write_file(self._resolve(path), content)
        return f"Wrote {receipt.size} bytes to {path}"

    async def edit_file(self, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace the text `old` with `new`. It must occur exactly once, unless `replace_all`."""
        async with self._writing:
            before = await self.box.read_file(self._resolve(path))
            after, count = replace(before, old.encode(), new.encode(), replace_all)
            if after == before:
                raise ValueError(
                    "that changes nothing; edits keep line endings, so convert by shell"
                )
            receipt = await self.box.write_file(self._resolve(path), after)
        places = "1 place" if count == 1 else f"{count} places"
        return f"Edited {places} and wrote {receipt.size} bytes to {path}"

    def _resolve(self, path: str) -> str:
        if not path or path.startswith("~/"):
            return path  # unchanged, so that the sandbox rejects it
        return posixpath.join(self.cwd, path)

    async def _holds_a_key(self, path: str) -> bool:
        try:
            return self._has_a_key(await self.box.read_file(self._resolve(path)))
        except FileNotFoundError:
            return False

    def _has_a_key(self, content: bytes) -> bool:
        text = content.decode(errors="replace")
        return self.output.secrets.redact(text) != text


def _lines(*pieces: str) -> str:
    text = ""
    for piece in filter(None, pieces):
        text += piece if not text or text.endswith("\n") else f"\n{piece}"
    return text
