"""D1: disposable sandboxes, which connecting creates and closing removes."""

import asyncio
import os
import secrets
from contextlib import suppress
from pathlib import Path

import sandline
from sandline_contract._proc import processes_with
from sandline_contract._rig import Rig, contract_test, eventually, waits
from sandline_contract._skips import not_checked

# It returns once the daemon has closed its stdout. During an exec, /proc shows no command line.
_DAEMON = ': "$(setsid sh -c "exec >/dev/null; sleep 600; :" "$0" </dev/null 2>/dev/null &)"'
_CLIENT = f"""
async def main(box, mark):
    await box.run(["sh", "-c", {_DAEMON!r}, mark], check=True)
    print("started", flush=True)
    await asyncio.Future()
"""
_OWN_PLACES = '"$PWD" "${TMPDIR:-/tmp}"'
_ALL_PLACES = f'{_OWN_PLACES} "$HOME" / /etc /var/tmp /usr/local /opt /mnt /dev/shm'
_TOUCH, _REMOVE = 'touch "$f" && echo "$f"', 'rm "$f" && echo "$f"'


def _new_name() -> str:
    return f"sandline-{secrets.token_hex(8)}"


async def _in_each(box: sandline.Sandbox, places: str, script: str, name: str) -> str:
    """Run `script` with $f set to `name` in each directory. Any of those may be read-only."""
    loop = f'for d in {places}; do f="$d/$0"; {script}; done'
    return (await box.run(["sh", "-c", loop, name])).stdout.decode()


def _is_running_here(mark: str) -> bool:
    return bool(processes_with(mark.encode(), "cmdline"))


def _skip_unless_visible(mark: str) -> None:
    if not _is_running_here(mark):
        not_checked("the sandbox's processes cannot be seen from this machine")


async def _leave_daemon(box: sandline.Sandbox) -> str:
    await box.run(["sh", "-c", _DAEMON, mark := secrets.token_hex(16)], check=True)
    _skip_unless_visible(mark)
    return mark


async def _wait_until_gone(mark: str, limit: float) -> None:
    async def gone() -> bool:
        return not _is_running_here(mark)

    await eventually(gone, "the sandbox to be removed", limit)


class Disposal:
    @contract_test
    async def test_D1_sandboxes_start_clean_and_share_no_writes(self, rig: Rig) -> None:
        rig.need("disposable")
        async with rig.connect() as other:
            assert not await rig.sees_the_same_machine(other), (
                "a second sandbox sees the first one's files"
            )
            name = _new_name()
            if (await other.run(["touch", name])).returncode == 0:  # the directory may be read-only
                was_shared = (await rig.box.run(["rm", name])).returncode == 0
                assert not was_shared, "two sandboxes share their starting directory"

    @contract_test
    async def test_D1_a_later_sandbox_starts_clean(self, rig: Rig) -> None:
        rig.need("disposable")
        name = _new_name()
        async with rig.connect() as earlier:
            await _in_each(earlier, _OWN_PLACES, _TOUCH, name)
        async with rig.connect() as later:
            assert await _in_each(later, _OWN_PLACES, _REMOVE, name) == ""

    @contract_test
    async def test_D1_a_private_root_is_shared_with_nobody(self, rig: Rig) -> None:
        rig.need("private_root")
        (here := rig.local_dir / _new_name()).touch()
        assert not await rig.succeeds('[ -e "$1" ]', str(here)), "it sees this machine's files"
        assert not Path(rig.dir).exists(), "this machine sees its files"
        if "disposable" not in rig.box.capabilities:
            not_checked("the sandbox existed before, so there is no telling who else uses it")
        async with rig.connect() as other:
            try:
                written = await _in_each(rig.box, _ALL_PLACES, _TOUCH, here.name)
                assert not any(map(os.path.exists, written.splitlines())), "the host sees a write"
                assert await _in_each(other, _ALL_PLACES, _REMOVE, here.name) == ""
            finally:
                await _in_each(rig.box, _ALL_PLACES, _REMOVE, here.name)

    @contract_test
    async def test_D1_closing_removes_the_sandbox_whatever_is_kept(self, rig: Rig) -> None:
        rig.need("disposable")
        async with rig.connect(keep_background=True) as box:
            mark = await _leave_daemon(box)
        await _wait_until_gone(mark, limit=5)

    @contract_test
    async def test_D1_cancellation_removes_the_sandbox(self, rig: Rig) -> None:
        rig.need("disposable")
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline, rig.connect(keep_background=True) as box:
                mark = await _leave_daemon(box)
                deadline.reschedule(0)
                await asyncio.Future()
        await _wait_until_gone(mark, limit=5)

    @waits
    @contract_test
    async def test_D1_a_killed_clients_sandbox_is_removed(self, rig: Rig) -> None:
        rig.need("disposable")
        async with rig.client(_CLIENT, mark := secrets.token_hex(16)) as client:
            assert client.stdout
            assert await client.stdout.readline() == b"started\n"
            _skip_unless_visible(mark)
        await _wait_until_gone(mark, limit=rig.seconds("lease", 120) + 20)
