"""C5: calls that outlast an outage."""

import asyncio
import random

import pytest

import sandline
from sandline.plugin import together
from sandline_contract._data import KIB, MIB, random_bytes, sha256
from sandline_contract._rig import Rig, assert_same, contract_test, read_exactly, waits
from sandline_contract._subject import LinkControl

_AMPLE = 120


async def _resuming(rig: Rig, method: str, seconds: float = _AMPLE) -> LinkControl:
    rig.need("resume")
    link = rig.link(method)
    await rig.reopen(resume=seconds)
    return link


class Resuming:
    @contract_test
    async def test_C5_a_command_goes_on_from_the_byte_where_it_was_cut(self, rig: Rig) -> None:
        link, dice = await _resuming(rig, "cut"), random.Random(5)
        data, received = random_bytes(12 * MIB), bytearray()
        async with rig.spawn("echo once >>runs; cat; echo bye >&2; exit 7") as process:

            async def send() -> None:
                await process.stdin.write(data)
                await process.stdin.close()

            async def receive() -> None:
                for _ in range(4):
                    received.extend(await read_exactly(process.stdout, dice.randrange(MIB)))
                    link.cut()
                    await rig.run("true", check=True)  # a call that is made during the outage
                received.extend(await process.stdout.read())

            await together(send(), receive())
            assert (await process.stderr.read(), await process.wait()) == (b"bye\n", 7)
        assert_same(bytes(received), data)
        assert await rig.sh("cat runs") == "once"

    @contract_test
    async def test_C5_transfers_go_on_in_each_direction(self, rig: Rig) -> None:
        link, data = await _resuming(rig, "cut"), random_bytes(12 * MIB)
        offsets: list[int] = []

        def cut_on_the_way(moved: int) -> None:
            if offsets and moved >= offsets[0]:
                offsets.pop(0)
                link.cut()

        (rig.local_dir / "sent").write_bytes(data)
        offsets += [1, 6 * MIB]
        await rig.box.upload(rig.local_dir / "sent", rig.path("f"), progress=cut_on_the_way)
        assert (await rig.digest("f"), await rig.names(), offsets) == (sha256(data), ["f"], [])
        offsets += [1, 6 * MIB]
        await rig.box.download(rig.path("f"), rig.local_dir / "back", progress=cut_on_the_way)
        assert_same((rig.local_dir / "back").read_bytes(), data)

    @contract_test
    async def test_C5_a_terminal_goes_on(self, rig: Rig) -> None:
        rig.need("terminal")
        link = await _resuming(rig, "cut")
        script = 'stty -echo; echo up; read line; stty size; echo "$line"'
        async with rig.spawn(script, terminal=(80, 24)) as process:
            await process.stdout.readline()
            await process.stdin.write(b"hal")
            link.cut()
            await process.resize(100, 30)
            await process.stdin.write(b"ves\n")
            assert await process.stdout.read() == b"30 100\r\nhalves\r\n"

    @waits
    @contract_test
    async def test_C5_a_silence_is_only_a_delay(self, rig: Rig) -> None:
        link = await _resuming(rig, "silence")
        async with rig.spawn(["cat"]) as process:
            link.silence()
            await process.stdin.write(b"into the void\n")
            await process.stdin.close()
            assert await process.stdout.read() == b"into the void\n"

    @contract_test
    async def test_C5_a_gap_is_filled(self, rig: Rig) -> None:
        link, data = await _resuming(rig, "drop_message"), random_bytes(2 * MIB)
        await rig.box.write_file(rig.path("data"), data)
        link.drop_message()
        assert_same((await rig.run("cat data")).stdout, data)

    @waits
    @contract_test
    async def test_C5_each_outage_has_the_whole_allowance(self, rig: Rig) -> None:
        link = await _resuming(rig, "cut_for", seconds=2)
        async with rig.spawn(["cat"]) as process:
            for seed in range(2):
                link.cut_for(1.5)
                await process.stdin.write(data := random_bytes(KIB, seed))
                assert_same(await read_exactly(process.stdout, KIB), data)

    @waits
    @contract_test
    async def test_C5_exits_and_timeouts_during_an_outage_are_reported(self, rig: Rig) -> None:
        link = await _resuming(rig, "cut_for")
        script = "echo >{}; until [ -e go ]; do sleep 0.05; done; sleep {}; echo >{}; exit 3"
        in_time = asyncio.create_task(rig.run(script.format("a", 0.2, "done"), timeout=60))
        await rig.wait_for_file("a")
        with pytest.raises(sandline.CommandTimeout):  # noqa: PT012
            async with rig.spawn(": >go; sleep 4; echo >late", timeout=1.5) as process:
                link.cut_for(4.5)
                await process.wait()
        assert (await in_time).returncode == 3
        assert await rig.names() == ["a", "done", "go"]

    @waits
    @contract_test
    async def test_C5_a_longer_outage_is_a_lost_connection(self, rig: Rig) -> None:
        link = await _resuming(rig, "cut_for", seconds=0.5)
        async with rig.spawn("echo $$; exec sleep 300") as process:
            pid = (await process.stdout.readline()).decode().strip()
            link.cut_for(300)
            try:
                with pytest.raises(sandline.ConnectionLost, match="longer"):
                    await process.wait()
            finally:
                link.cut_for(0)
        if "disposable" not in rig.box.capabilities:  # which may be gone by now
            await rig.wait_until_dead([pid], rig.seconds("lease", 120) + 10)
