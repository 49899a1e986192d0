"""S1 to S8: a command's input and output."""

import asyncio
import os

import pytest

import sandline
from sandline_contract._data import (
    ALL_BYTES,
    KIB,
    MIB,
    awkward_sizes,
    random_bytes,
    sha256,
    suggestive_text,
)
from sandline_contract._rig import Rig, assert_same, contract_test, read_exactly

# Writes up to 300 MiB to stdout. Before each MiB, it adds one byte to the file "progress".
_FLOOD = "while [ $((n += 1)) -le 300 ]; do echo >>progress; head -c 1048576 /dev/zero; done"


def _resident_memory() -> int:
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Streams:
    @contract_test
    async def test_S1_every_byte_value_is_exact_and_the_streams_stay_apart(self, rig: Rig) -> None:
        data = ALL_BYTES * 3 + b"\r\n\x04\x03\x1a\x11\x13\n~.\xff"
        result = await rig.run("tee in; { cat in; printf e; } >&2", input=data)
        assert (result.returncode, result.stdout, result.stderr) == (0, data, data + b"e")

    @contract_test
    async def test_S1_nothing_is_masked_or_tidied(self, rig: Rig) -> None:
        text, key = suggestive_text(), random_bytes(20).hex()
        data = f"{text}{rig.dir} {rig.subject.target}\n".encode()
        env = {"API_KEY": key, "PASSWORD": key}
        script = 'tee in; cat in >&2; printf %s "$API_KEY"; printf %s "$API_KEY" >&2'
        result = await rig.run(script, input=data, env=env)
        assert await rig.digest("in") == sha256(data)
        assert_same(result.stdout, data + key.encode())
        assert_same(result.stderr, data + key.encode())
        assert_same((await rig.run(["printf", "%s", text])).stdout, text.encode())

    @contract_test
    async def test_S1_any_size_is_exact(self, rig: Rig) -> None:
        for size in awkward_sizes(MIB + 1):
            data = random_bytes(size, seed=size)
            result = await rig.run("tee in; cat in >&2", input=data)
            assert_same(result.stdout, data)
            assert_same(result.stderr, data)

    @contract_test
    async def test_S1_a_read_keeps_to_its_size_and_loses_nothing_if_cancelled(
        self, rig: Rig
    ) -> None:
        data, received = random_bytes(KIB), bytearray()
        async with rig.spawn(["cat"]) as process:
            for turns in range(16):
                reading = asyncio.create_task(process.stdout.read(7))
                await process.stdin.write(data[turns * 64 :][:64])
                await asyncio.sleep(turns % 4 * 0.001)
                reading.cancel()
                await asyncio.wait([reading])
                chunk = b"" if reading.cancelled() else reading.result()
                assert len(chunk) <= 7, "a read returned more bytes than it was asked for"
                received += chunk
            await process.stdin.close()
            assert_same(bytes(received) + await process.stdout.read(), data)

    @contract_test
    async def test_S1_forwarding_moves_and_counts_every_byte(self, rig: Rig) -> None:
        await rig.sh("cat >data", input=(data := random_bytes(2 * MIB + 3)))
        chunks: list[bytes] = []
        async with rig.spawn("cat data") as process:
            assert await process.stdout.forward(chunks.append) == len(data)
        assert_same(b"".join(chunks), data)

    @contract_test
    async def test_S1_there_is_no_terminal_unless_asked_for(self, rig: Rig) -> None:
        for data in (None, b"x"):
            script = "for n in 0 1 2; do [ -t $n ] && echo $n; done; true"
            assert await rig.sh(script, input=data) == ""

    @contract_test
    async def test_S1_nothing_is_added(self, rig: Rig) -> None:
        for command in ("true", "exit 9", "kill -KILL $$", "kill -TERM 0", "kill -SEGV $$"):
            result = await rig.run(f"ulimit -c 0; {command}")
            assert (result.stdout, result.stderr) == (b"", b""), command

    @contract_test
    async def test_S1_large_input_arrives_whole(self, rig: Rig) -> None:
        data = random_bytes(48 * MIB)
        assert await rig.sh("sha256sum", input=data) == f"{sha256(data)}  -"

    @contract_test
    async def test_S1_both_directions_at_once(self, rig: Rig) -> None:
        data = random_bytes(8 * MIB + 1)
        assert_same((await rig.run(["cat"], input=data)).stdout, data)

    @contract_test
    async def test_S2_stdin_ends_after_its_last_byte(self, rig: Rig) -> None:
        async with rig.spawn("cat; echo end") as process:
            for piece in (b"a", b"", b"b\n", b"no newline"):
                await process.stdin.write(piece)
            await process.stdin.close()
            await process.stdin.close()
            assert await process.stdout.read() == b"ab\nno newlineend\n"
            with pytest.raises(sandline.StdinClosed):
                await process.stdin.write(b"late")

    @contract_test
    async def test_S2_no_input_and_empty_input_are_eof(self, rig: Rig) -> None:
        for data in (None, b"", ""):
            result = await rig.run("cat; read x", input=data)
            assert (result.returncode, result.stdout) == (1, b"")

    @contract_test
    async def test_S2_stdin_stays_open_until_it_is_closed(self, rig: Rig) -> None:
        async with rig.spawn("cat; echo >ended") as process:
            await process.stdin.write(b"")
            await rig.run("sleep 0.3")
            await process.stdin.write(b"\x04\nEOF\n")
            assert await read_exactly(process.stdout, 6) == b"\x04\nEOF\n"
            assert await rig.names() == []

    @contract_test
    async def test_S3_unread_input_is_no_error(self, rig: Rig) -> None:
        assert (await rig.run("exit 3", input=bytes(64 * MIB))).returncode == 3
        result = await rig.run("exec <&-; echo closed; exit 4", input=bytes(4 * MIB))
        assert (result.returncode, result.stdout) == (4, b"closed\n")
        assert (await rig.run(["cat"], input=b"next")).stdout == b"next"

    @contract_test
    async def test_S3_input_held_by_a_background_child_is_no_hang(self, rig: Rig) -> None:
        result = await rig.run("exec 3<&0; sleep 300 <&3 & exit 5", input=bytes(16 * MIB))
        assert result.returncode == 5

    @contract_test
    async def test_S4_a_late_reader_gets_the_tail(self, rig: Rig) -> None:
        data = random_bytes(MIB)
        await rig.box.write_file(rig.path("data"), data)
        script = "for i in 1 2 3 4 5 6 7 8; do echo >>progress; cat data; done; printf tail >&2"
        async with rig.spawn(script) as process:
            await rig.wait_until_size_is_stable("progress")
            assert_same(await process.stdout.read(), data * 8)
            assert await process.stderr.read() == b"tail"
            assert await process.stdout.read(1) == b""
            assert await process.wait() == 0

    @contract_test
    async def test_S4_forwarding_takes_only_what_it_delivers(self, rig: Rig) -> None:
        await rig.sh("cat >data", input=(data := random_bytes(3 * MIB)))
        received = bytearray()

        async def take_one(chunk: bytes) -> None:
            received.extend(chunk)
            await asyncio.sleep(0.05)  # time for a plugin to read ahead
            raise EOFError

        async with rig.spawn("cat data") as process:
            with pytest.raises(EOFError):  # a sink's failure is no end of the stream
                await process.stdout.forward(take_one)
            assert_same(bytes(received) + await process.stdout.read(), data)

    @contract_test
    async def test_S4_output_outlasts_the_exit(self, rig: Rig) -> None:
        async with rig.spawn("head -c 30000 /dev/zero; echo err >&2") as process:
            assert await process.wait_status() == 0
            await rig.run("true")
            assert await process.stderr.read() == b"err\n"
            assert_same(await process.stdout.read(), bytes(30000))

    @contract_test
    async def test_S5_an_idle_reader_slows_the_command(self, rig: Rig) -> None:
        for name, size in {"stdout": 24 * MIB, "stderr": MIB}.items():
            before, flood = _resident_memory(), _FLOOD.replace("progress", name)
            async with rig.spawn(flood + (" >&2" if name == "stderr" else "")) as process:
                assert await rig.wait_until_size_is_stable(name) < 64, (
                    f"the command wrote too many MiB to {name} while nothing was reading"
                )
                assert _resident_memory() - before < 64 * MIB
                assert (await rig.run("echo others go on")).stdout == b"others go on\n"
                assert_same(await read_exactly(getattr(process, name), size), bytes(size))

    @contract_test
    async def test_S5_an_idle_command_slows_the_writer(self, rig: Rig) -> None:
        async with rig.spawn("sleep 300") as process:
            with pytest.raises(TimeoutError):  # noqa: PT012
                for _ in range(128):
                    await asyncio.wait_for(process.stdin.write(bytes(MIB)), 0.5)
            assert (await rig.run("echo others go on")).stdout == b"others go on\n"

    @contract_test
    async def test_S6_long_lines_pass_through_a_live_process(self, rig: Rig) -> None:
        async with rig.spawn(["cat"]) as process:
            for size in (1, 4095, 4096, 4097, 64 * KIB, 8 * MIB):
                line = random_bytes(size - 1, seed=size).replace(b"\n", b"\r") + b"\n"
                _, echo = await asyncio.gather(process.stdin.write(line), process.stdout.readline())
                assert_same(echo, line)

    @contract_test
    async def test_S6_output_without_a_newline_is_not_held_back(self, rig: Rig) -> None:
        async with rig.spawn(["cat"]) as process:
            for value in ALL_BYTES:
                await process.stdin.write(bytes([value]))
                assert await asyncio.wait_for(process.stdout.read(KIB), 20) == bytes([value])

    @contract_test
    async def test_S6_stderr_is_not_held_back_either(self, rig: Rig) -> None:
        async with rig.spawn("cat >&2") as process:
            for piece in (b"x", b"\xf0\x9f", b"\r", b"\x1b[", random_bytes(5000)):
                await process.stdin.write(piece)
                assert await rig.soon(read_exactly(process.stderr, len(piece)), "stderr") == piece

    @contract_test
    async def test_S6_readline_raises_at_its_limit_and_loses_nothing(self, rig: Rig) -> None:
        async with rig.spawn("printf '12345\\n123456\\n'") as process:
            assert await process.stdout.readline(limit=5) == b"12345\n"
            with pytest.raises(sandline.OutputLimitExceeded):
                await process.stdout.readline(limit=5)
            assert await process.stdout.read() == b"123456\n"

    @contract_test
    async def test_S7_run_raises_rather_than_cut_output(self, rig: Rig) -> None:
        fits = await rig.run("head -c 10000 /dev/zero", max_output=10_000)
        assert (len(fits.stdout), fits.stdout_dropped) == (10_000, 0)
        for command in ("head -c 10001 /dev/zero", "head -c 10001 /dev/zero >&2", "yes"):
            with pytest.raises(sandline.OutputLimitExceeded) as caught:
                await rig.run(command, max_output=10_000)
            assert caught.value.result
            assert len(caught.value.result.stdout + caught.value.result.stderr) == 10_000

    @contract_test
    async def test_S7_neither_stream_has_a_hidden_cap(self, rig: Rig) -> None:
        await rig.sh("cat >data", input=(data := random_bytes(MIB + 1)))
        script = "cat" + " data" * 34
        result = await rig.run(f"{script}; {script} >&2")
        assert_same(result.stdout, data * 34)
        assert_same(result.stderr, data * 34)
        assert (await rig.sh("seq 200000")).split() == list(map(str, range(1, 200_001)))

    @contract_test
    async def test_S7_truncation_keeps_both_ends_and_counts_the_rest(self, rig: Rig) -> None:
        data = random_bytes(3 * MIB)
        result = await rig.run("cat; echo ok >&2", input=data, max_output=100, overflow="truncate")
        assert (result.stdout, result.stdout_dropped) == (data[:50] + data[-50:], len(data) - 100)
        assert (result.returncode, result.stderr, result.stderr_dropped) == (0, b"ok\n", 0)

    @contract_test
    async def test_S8_the_terminal_has_its_size_and_is_resized(self, rig: Rig) -> None:
        await _need_terminal(rig)
        script = "stty -echo; [ -t 0 -a -t 1 -a -t 2 ] && stty size; read x; "
        script += 'until [ "$(stty size)" = "50 132" ]; do sleep 0.05; done; echo "$x"; exit 6'
        async with rig.spawn(script, terminal=(100, 30)) as process:
            assert await process.stdout.readline() == b"30 100\r\n"
            await process.resize(132, 50)
            await process.stdin.write(b"typed\n")
            assert await process.stdout.read() == b"typed\r\n"
            assert await process.wait() == 6

    @contract_test
    async def test_S8_every_size_arrives_with_its_signal(self, rig: Rig) -> None:
        await _need_terminal(rig)
        # Print outside the trap, since bash drops a signal that arrives during its own trap.
        script = "trap n=1 WINCH; n=1; while :; do [ $n ] && n= && stty size; sleep 0.05; done"
        async with rig.spawn(script, terminal=(301, 7)) as process:
            assert await process.stdout.readline() == b"7 301\r\n"
            for columns, rows in ((20, 260), (80, 24), (81, 24)):
                await process.resize(columns, rows)
                while await rig.soon(process.stdout.readline(), "a resize") != (
                    b"%d %d\r\n" % (rows, columns)
                ):
                    assert process.returncode is None

    @contract_test
    async def test_S8_a_terminal_carries_every_byte_and_the_commands_settings(
        self, rig: Rig
    ) -> None:
        await _need_terminal(rig)
        data = ALL_BYTES + b"\r~.\n~?\x10\x11" + random_bytes(10_000)
        script = f'stty raw -echo; echo "$TERM $V" >&2; head -c {len(data)} >typed; cat typed'
        async with rig.spawn(script, terminal=(80, 24), env={"TERM": "vt52", "V": "a"}) as process:
            assert await process.stdout.readline() == b"vt52 a\n"
            await process.stdin.write(data)
            assert_same(await rig.soon(process.stdout.read(), "the typed bytes"), data)
            assert (await process.stderr.read(), await process.wait()) == (b"", 0)
        assert await rig.digest("typed") == sha256(data)

    @contract_test
    async def test_S8_ctrl_c_reaches_the_command(self, rig: Rig) -> None:
        await _need_terminal(rig)
        async with rig.spawn("echo ready; exec sleep 300", terminal=(80, 24)) as process:
            assert await process.stdout.readline() == b"ready\r\n"
            await process.stdin.write(b"\x03")
            assert await process.wait() == 130

    @contract_test
    async def test_S8_a_slow_reader_of_a_terminal_loses_nothing(self, rig: Rig) -> None:
        await _need_terminal(rig)
        script = "stty raw; " + _FLOOD.replace("300", "8") + "; printf tail"
        async with rig.spawn(script, terminal=(80, 24)) as process:
            await rig.wait_until_size_is_stable("progress")
            assert_same(await process.stdout.read(), bytes(8 * MIB) + b"tail")
            assert await process.wait() == 0

    @contract_test
    async def test_S8_an_idle_reader_of_a_terminal_slows_the_command(self, rig: Rig) -> None:
        await _need_terminal(rig)
        async with rig.spawn("stty raw; " + _FLOOD, terminal=(80, 24)):
            assert await rig.wait_until_size_is_stable("progress") < 64, (
                "the command wrote too many MiB while nothing was reading"
            )


async def _need_terminal(rig: Rig) -> None:
    if "terminal" not in rig.box.capabilities:
        with pytest.raises(sandline.Unsupported):
            async with rig.spawn("true", terminal=(80, 24)):
                pass
    rig.need("terminal")
