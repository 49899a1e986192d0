"""What the soak does, and what must then be true.

Every far side shares this machine's files and processes, so the truth is read from the disk and
from /proc, never through the transport. An operation asserts what a success means. Beforehand,
it states what must hold however it ends.
"""

import errno
import hashlib
import os
import random
from dataclasses import dataclass, field
from pathlib import Path

import sandline
from sandline.plugin import together
from tests.soak import census


def same(got, expected, what):
    if got != expected:  # not an assert, so that nobody diffs megabytes
        sizes = ["none" if data is None else f"{len(data):,}" for data in (got, expected)]
        raise AssertionError(f"wrong bytes in {what}: got {sizes[0]}, expected {sizes[1]}")


def content(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


@dataclass
class Trial:
    """One operation's own directory, dice and invariants."""

    box: sandline.Sandbox
    dice: random.Random
    directory: Path
    owner: int
    small_disk: tuple[Path, Path]
    """A directory on a 1 MiB disk: as the far side names it, and as we do."""
    link_may_break: bool
    is_slow: bool
    invariants: list = field(default_factory=list)
    leaves_a_child: bool = False

    def data(self, most=1 << 20):
        """Mostly small, and often ending in what could be the start of a marker."""
        most //= 8 if self.is_slow else 1
        size = round(most ** self.dice.random()) - 1
        return self.dice.randbytes(size) + self.dice.choice([b"", b"", b"\xf5", b"\r\n\x04\x03"])

    def put(self, path, data):
        if not path.parent.exists():
            path.parent.mkdir()
            os.chown(path.parent, self.owner, self.owner)
        path.write_bytes(data)
        os.chown(path, self.owner, self.owner)

    def old_or_new(self, path, old, new):
        def check():
            whole = content(path) in (old, new)
            assert whole, f"torn file: {path} is neither old nor new"

        self.invariants.append(check)

    def once(self, script):
        def check():
            assert content(self.directory / "runs") in (None, b"", b"\n"), "it ran twice"

        self.invariants.append(check)
        return f"echo >>runs; {script}"

    def whole_input(self, data):
        """A script that copies its input, and marks the moment when it sees the end."""

        def check():
            if (self.directory / "ended").exists():
                same(content(self.directory / "input"), data, "an input that seemed complete")

        self.invariants.append(check)
        return "tee input && : >ended"


async def run_with_input(trial):
    data, noise, status = trial.data(), trial.data(1 << 17), trial.dice.randrange(256)
    word = "".join(trial.dice.choices("a '\"$\\\n*é", k=12))
    trial.put(trial.directory / "noise", noise)
    script = trial.once(f'{trial.whole_input(data)}; cat noise >&2; printf %s "$W"; exit {status}')
    result = await trial.box.run(script, input=data, env={"W": word}, cwd=trial.directory)
    same(result.stdout, data + word.encode(), "stdout")
    same(result.stderr, noise, "stderr")
    assert result.returncode == status, f"false status {result.returncode}, not {status}"
    assert (trial.directory / "ended").exists(), "false success: it never ran"


async def run_briefly(trial):
    status = trial.dice.randrange(256)
    script = trial.once(f"echo {status}; exit {status}")
    result = await trial.box.run(script, input=trial.data(), cwd=trial.directory)
    same(result.stdout + result.stderr, b"%d\n" % status, "the output")
    assert result.returncode == status, f"false status {result.returncode}, not {status}"


async def converse(trial):
    messages = [trial.data(1 << 18) for _ in range(trial.dice.randint(1, 6))]

    async def hear(process, rest):
        while rest:
            chunk = await process.stdout.read(len(rest))
            same(chunk, rest[: len(chunk) or 1], "an answer")
            rest = rest[len(chunk) :]

    script = trial.once(trial.whole_input(b"".join(messages)))
    async with trial.box.spawn(script, cwd=trial.directory) as process:
        for message in messages:
            await together(process.stdin.write(message), hear(process, message))
        await process.stdin.close()
        same(await process.stdout.read(), b"", "the end of stdout")
        assert await process.wait() == 0, "false status"


async def walk_away(trial):
    terminal = (80, 24) if "terminal" in trial.box.capabilities else None
    settings = {"cwd": trial.directory, "terminal": trial.dice.choice([None, terminal])}
    script = trial.once("setsid sleep 9999 & echo up; yes")
    async with trial.box.spawn(script, **settings) as process:
        same((await process.stdout.readline()).rstrip(), b"up", "the first line")


async def time_out(trial):
    data = trial.data(1 << 16)
    trial.put(trial.directory / "data", data)
    stubborn = "trap '' TERM; " * (trial.dice.random() < 0.1)
    script = trial.once(f"{stubborn}cat data; : >said; setsid sleep 9999 & sleep 9999")
    try:
        await trial.box.run(script, cwd=trial.directory, timeout=0.3 * trial.dice.random() + 1e-3)
    except sandline.CommandTimeout as error:
        kept = error.result.stdout
        same(kept, data if (trial.directory / "said").exists() else data[: len(kept)], "stdout")
    else:
        raise AssertionError("false success: an endless command ended in time")


async def leave_a_child(trial):
    trial.leaves_a_child = True
    child = trial.dice.choice(["sleep 9999", "setsid sleep 9999 >/dev/null 2>&1"])
    result = await trial.box.run(trial.once(f"{child} & echo $!"), cwd=trial.directory)
    assert result.returncode == 0, "false status"
    if not trial.link_may_break:

        def check():
            alive = int(result.stdout) in census.own_ids(census.processes_in(trial.directory))
            assert alive or not trial.leaves_a_child, "the background child was ended"

        trial.invariants.append(check)


async def write(trial):
    path, new = trial.directory / "a dir" / "file", trial.data(1 << 21)
    old = trial.dice.choice([None, trial.data()])
    if old is not None:
        trial.put(path, old)
    trial.old_or_new(path, old, new)
    receipt = await trial.box.write_file(path, new)
    same(content(path), new, "a file reported as written")
    assert (receipt.size, receipt.sha256) == (len(new), hashlib.sha256(new).hexdigest())


async def read(trial):
    path, data = trial.directory / "file", trial.data(1 << 21)
    trial.put(path, data)
    same(await trial.box.read_file(path), data, "a file that was read")


async def _copy_tree(trial, copy):
    source, destination, files = trial.directory / "from", trial.directory / "to", {}
    for root in (source, destination):
        trial.put(root / "kept", b"")
    for number in range(trial.dice.randint(1, 20)):
        name = f"{trial.dice.choice('.ab')}/{number}"
        files[name], old = trial.data(1 << 17), trial.dice.choice([None, b"old"])
        trial.put(source / name, files[name])
        if old:
            trial.put(destination / name, old)
        trial.old_or_new(destination / name, old, files[name])
    transfer = await copy(source, destination)
    for name, data in files.items():
        same(content(destination / name), data, f"{name}, reported as copied")
    assert (transfer.files, transfer.size) == (len(files) + 1, sum(map(len, files.values())))


async def upload_tree(trial):
    await _copy_tree(trial, trial.box.upload)


async def download_tree(trial):
    await _copy_tree(trial, trial.box.download)


async def fill_the_disk(trial):
    """About half do not fit, and the rest may not either, since the disk is shared."""
    there, here = trial.small_disk
    new, old = trial.dice.randbytes(trial.dice.randrange(1 << 21)), b"old"
    here.mkdir()
    os.chown(here, trial.owner, trial.owner)
    try:
        trial.put(here / "file", old)
    except OSError:  # it is full already
        old = b""
        os.chown(here / "file", trial.owner, trial.owner)
    trial.put(trial.directory / "tree/file", new)
    try:
        if trial.dice.random() < 0.7:
            await trial.box.write_file(there / "file", new)
        else:
            await trial.box.upload(trial.directory / "tree", there)
        same(content(here / "file"), new, "a file reported as written")
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        same(content(here / "file"), old, "a file that did not fit")
        return "disk full"
    finally:
        whole = content(here / "file") in (old, new)
        (here / "file").unlink()  # to make room for the next
        assert whole, "torn file on the full disk"


WEIGHTS = {
    run_with_input: 5,
    run_briefly: 4,
    converse: 3,
    walk_away: 1,
    time_out: 1,
    leave_a_child: 1,
    write: 4,
    read: 3,
    upload_tree: 1,
    download_tree: 1,
    fill_the_disk: 1,
}
