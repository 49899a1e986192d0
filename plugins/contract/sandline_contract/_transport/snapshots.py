"""D2: snapshots, whose copies start with the files as they were and see no later write."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress

import pytest

import sandline
from sandline.plugin import together
from sandline_contract._data import MIB, random_bytes
from sandline_contract._rig import Rig, assert_same, contract_test

_PREPARE = """
mkdir -p tree/empty tree/closed && cd tree && echo text >plain && echo : >program && : >'a b' &&
ln plain hard && ln -s plain soft && ln -s /no/such/file dangling && : >gone && rm gone &&
chmod 640 plain && chmod 751 program && chmod 500 closed && chmod 1777 empty &&
touch -t 200102030405 plain && { chown 12:34 program 2>/dev/null; chmod u+s program; }
"""
_DESCRIBE = """
cd tree && stat -c '%N %F %a %u:%g' * && stat -c '%h %Y' plain && cat plain hard soft
"""
# Whether any process has the file `held` open as its descriptor 9.
_IS_HELD = 'for fd in /proc/[0-9]*/fd/9; do [ "$fd" -ef held ] && exit; done; false'


def _copy(rig: Rig, target: str) -> AbstractAsyncContextManager[sandline.Sandbox]:
    return sandline.connect(target, via=rig.subject.via)


async def _output(rig: Rig, box: sandline.Sandbox, script: str) -> str:
    return (await box.run(script, cwd=rig.dir, check=True)).stdout.decode()


async def _assert_removed(rig: Rig, target: str) -> None:
    with pytest.raises(sandline.ConnectFailed):
        async with _copy(rig, target):
            pass


class Snapshots:
    @contract_test
    async def test_D2_a_copy_has_the_files_as_they_were_and_no_processes(self, rig: Rig) -> None:
        rig.need("snapshot")
        await rig.sh(_PREPARE)
        expected = await _output(rig, rig.box, _DESCRIBE)
        await rig.sh("exec 9>held; sleep 600 </dev/null >/dev/null 2>&1 &")
        assert await rig.succeeds(_IS_HELD)
        await rig.box.write_file(rig.path("data"), data := random_bytes(MIB))
        async with rig.box.snapshot() as target, _copy(rig, target) as copy:
            assert await _output(rig, copy, _DESCRIBE) == expected
            assert_same(await copy.read_file(rig.path("data")), data)
            assert (await copy.run(_IS_HELD, cwd=rig.dir)).returncode, "a process was saved"
            assert await rig.succeeds(_IS_HELD), "the snapshot ended a process of the original"

    @contract_test
    async def test_D2_no_later_write_is_shared(self, rig: Rig) -> None:
        rig.need("snapshot")
        await rig.sh("echo before >changed; : >deleted")
        write = "echo {0} >>changed; rm deleted; : >{0}"
        describe = "cat changed; ls"
        both_wrote = asyncio.Barrier(2)

        async def use(name: str) -> None:
            async with _copy(rig, target) as copy:
                assert await _output(rig, copy, describe) == "before\nchanged\ndeleted\n"
                await _output(rig, copy, write.format(name))
                await both_wrote.wait()
                assert await _output(rig, copy, describe) == f"before\n{name}\nchanged\n{name}\n"

        async with rig.box.snapshot() as target:
            await rig.sh(write.format("original"))
            await together(use("one"), use("two"))
        assert await rig.sh(describe) == "before\noriginal\nchanged\noriginal"

    @contract_test
    async def test_D2_a_snapshot_of_a_copy_has_both_generations(self, rig: Rig) -> None:
        rig.need("snapshot")
        await rig.sh(": >first; : >deleted")
        async with rig.box.snapshot() as target, _copy(rig, target) as copy:
            await _output(rig, copy, ": >second; rm deleted")
            async with copy.snapshot() as later, _copy(rig, later) as grandchild:
                assert await _output(rig, grandchild, "ls") == "first\nsecond\n"
            await _assert_removed(rig, later)
        await _assert_removed(rig, target)

    @contract_test
    async def test_D2_cancellation_removes_the_snapshot(self, rig: Rig) -> None:
        rig.need("snapshot")
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline, rig.box.snapshot() as target:
                deadline.reschedule(0)
                await asyncio.Future()
        await _assert_removed(rig, target)
