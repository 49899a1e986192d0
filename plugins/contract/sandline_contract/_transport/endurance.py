"""The long tier: limits that show only after minutes, gigabytes, thousands of calls or a crowd."""

import asyncio
import hashlib

import pytest

import sandline
from sandline.plugin import together
from sandline_contract._data import GIB, KIB, MIB, random_bytes
from sandline_contract._rig import Rig, assert_same, long_test, waits_long
from sandline_contract._transport.launching import converse_at_once, run_in_turn

_SECONDS = 310  # past the usual hidden limits of one, two and five minutes
_BLOCK = random_bytes(MIB + 1)


async def _assert_blocks(stream: sandline.Reader, count: int) -> None:
    seen, twice = 0, _BLOCK * 2
    while chunk := await stream.read(MIB):
        start = seen % len(_BLOCK)
        assert chunk == twice[start : start + len(chunk)], f"wrong bytes after {seen:,}"
        seen += len(chunk)
    assert seen == count * len(_BLOCK), f"got {seen:,} of {count * len(_BLOCK):,} bytes"


def _blocks(count: int) -> str:
    return f"seq {count} | sed 's/.*/block/' | xargs cat"


class Endurance:
    @waits_long
    @long_test
    async def test_W3_a_command_may_take_minutes(self, rig: Rig) -> None:
        async def finishes(script: str, **more: float) -> None:
            result = await rig.run(f"{script}; echo end; exit 3", **more)
            assert (result.returncode, result.stdout[-4:]) == (3, b"end\n"), script

        async def times_out() -> None:
            with pytest.raises(sandline.CommandTimeout) as caught:
                await rig.run(f"sleep {_SECONDS - 8}; echo late; sleep 60", timeout=_SECONDS)
            assert caught.value.result.stdout == b"late\n", "the timeout came early"

        async def stays_usable() -> None:
            async with rig.connect() as idle, rig.spawn(["cat"]) as process:
                daemon = (await idle.run(f"sleep {2 * _SECONDS} & echo $!")).stdout.decode()
                await asyncio.sleep(_SECONDS)
                await process.stdin.write(b"still here\n")
                assert await process.stdout.readline() == b"still here\n"
                assert (await idle.run(f"kill {daemon}")).returncode == 0

        await together(
            finishes(f"sleep {_SECONDS}"),
            finishes(f"sleep {_SECONDS}", timeout=3600),
            finishes(f"for i in $(seq {_SECONDS // 5}); do echo $i; sleep 5; done"),
            times_out(),
            stays_usable(),
        )

    @long_test
    async def test_S7_gigabytes_of_output_are_whole(self, rig: Rig) -> None:
        await rig.sh("cat >block", input=_BLOCK)
        async with rig.spawn(f"{_blocks(2050)}; exec >&2; {_blocks(530)}") as process:
            await together(
                _assert_blocks(process.stdout, 2050), _assert_blocks(process.stderr, 530)
            )
            assert await process.wait() == 0

    @long_test
    async def test_S1_a_gigabyte_of_input_is_whole(self, rig: Rig) -> None:
        await rig.sh("cat >block; mkfifo expected", input=_BLOCK)
        async with rig.spawn(f"{_blocks(1030)} >expected & cmp - expected") as process:
            for _ in range(1030):
                await process.stdin.write(_BLOCK)
            await process.stdin.close()
            assert await process.wait() == 0

    @long_test
    async def test_F1_a_huge_file_goes_up_and_comes_down(self, rig: Rig) -> None:
        path, digest = rig.local_dir / "huge", hashlib.sha256()
        with path.open("wb") as file:
            while file.tell() < GIB // 2:
                file.write(_BLOCK)
                digest.update(_BLOCK)
        await rig.box.upload(path, rig.path("huge"))
        assert await rig.digest("huge") == digest.hexdigest()
        path.unlink()
        await rig.box.download(rig.path("huge"), path)
        with path.open("rb") as copy:
            assert hashlib.file_digest(copy, "sha256").digest() == digest.digest()
        path.unlink()

    @long_test
    async def test_F6_a_huge_listing_is_whole(self, rig: Rig) -> None:
        await rig.sh("seq 100000 | xargs touch")
        names = [each.name for each in await rig.box.listdir(rig.dir)]
        assert len(names) == 100_000
        assert set(names) == set(map(str, range(1, 100_001)))

    @long_test
    async def test_L4_thousands_of_calls_wear_nothing_out(self, rig: Rig) -> None:
        await run_in_turn(rig, 4200)
        for number in range(1100):
            await rig.box.write_file(rig.path("f"), data := random_bytes(KIB, number))
            assert_same(await rig.box.read_file(rig.path("f")), data)
            if number % 4 == 0:
                async with rig.spawn("echo; exec sleep 300") as killed:
                    await killed.stdout.readline()

    @long_test
    async def test_L4_a_crowd_of_commands_neither_fails_nor_mixes(self, rig: Rig) -> None:
        await converse_at_once(rig, 260)
