"""L1 to L4: how commands start."""

import asyncio
import logging
import os
import posixpath
import secrets
import traceback
from contextlib import suppress
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies

import sandline
from sandline_contract._rig import KIB, Rig, assert_same, contract_test, random_bytes

_AWKWARD = [
    *("", " ", "a b", "'", '"', "\\", "\\n", "$x", "$(exit)", "`exit`", "*", "~", "!", "#", "%s"),
    *("-n", "--", ";", "a\nb", "\n", "\r\n", "\t", "\x1b[0m", "é😀", "a=b"),
    os.fsdecode(bytes(range(1, 256))),
]
_PRINT_WORDS = ["sh", "-c", r'printf "%s\0" "$@"', "sh"]


def _terminated(words: list[str]) -> bytes:
    return b"".join(word.encode(errors="surrogateescape") + b"\0" for word in words)


class _Records(logging.Handler):
    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += self.format(record)


class Launching:
    @contract_test
    async def test_L1_arguments_arrive_exact(self, rig: Rig) -> None:
        assert (await rig.run([*_PRINT_WORDS, *_AWKWARD])).stdout == _terminated(_AWKWARD)
        large = [random_bytes(32 * KIB, seed).hex() for seed in range(16)]
        assert_same((await rig.run([*_PRINT_WORDS, *large])).stdout, _terminated(large))

    @contract_test
    async def test_L1_any_text_arrives_exact(self, rig: Rig) -> None:
        loop = asyncio.get_running_loop()
        text = strategies.text(strategies.characters(exclude_categories=["Cs"], min_codepoint=1))

        @hypothesis.settings(max_examples=30, deadline=None, database=None, derandomize=True)
        @hypothesis.given(text, text)
        def check(argument: str, value: str) -> None:
            argv = ["sh", "-c", r'printf "%s\0" "$1" "$VALUE"', "sh", argument]
            call = asyncio.run_coroutine_threadsafe(rig.run(argv, env={"VALUE": value}), loop)
            assert call.result().stdout == _terminated([argument, value])

        await asyncio.to_thread(check)

    @contract_test
    async def test_L1_the_environment_is_overlaid_exactly_and_for_one_command(
        self, rig: Rig
    ) -> None:
        env = {f"V{index}": value for index, value in enumerate(_AWKWARD)}
        script = r'printf "%s\0" ' + " ".join(f'"${{{name}?}}"' for name in env)
        assert (await rig.run(script, env=env)).stdout == _terminated(_AWKWARD)
        assert await rig.sh('echo "${V1-unset}" "${PATH:+path}"', env={"V2": ""}) == "unset path"
        assert (await rig.run('echo "$PATH"', env={"PATH": "/nowhere"})).stdout == b"/nowhere\n"

    @contract_test
    async def test_L1_the_directory_arrives_exact(self, rig: Rig) -> None:
        home = (await rig.box.run("pwd -P")).stdout.decode().removesuffix("\n")
        scratch = await rig.sh("pwd -P")
        for name in ("a b", "-x", "$HOME", "it's\n", "é"):
            await rig.sh('mkdir -- "$1"', name)
            path = f"{scratch}/{name}"
            for cwd in (path, posixpath.relpath(path, home)):
                assert (await rig.box.run("pwd -P", cwd=cwd)).stdout == f"{path}\n".encode()
        assert (await rig.box.run("pwd -P")).stdout == f"{home}\n".encode()

    @contract_test
    async def test_L1_each_command_is_a_fresh_process_with_default_signals(self, rig: Rig) -> None:
        before = await rig.sh("umask")
        await rig.run("umask 777; trap '' INT; export LEFT=over; exec 5>/dev/null")
        assert await rig.sh('umask; echo "${LEFT-unset}"') == f"{before}\nunset"
        status = (await rig.run(["cat", "/proc/self/status"])).stdout.decode()
        fields = dict(line.partition(":")[::2] for line in status.splitlines())
        standard_signals = (1 << 31) - 1
        assert int(fields["SigIgn"], 16) & standard_signals == 0
        assert int(fields["SigBlk"], 16) & standard_signals == 0
        script = "for n in 3 4 5 6 7 8 9; do [ -e /proc/$$/fd/$n ] && echo $n; done; true"
        assert await rig.sh(script) == ""

    @contract_test
    async def test_L1_what_cannot_arrive_exact_is_refused_and_nothing_runs(self, rig: Rig) -> None:
        touch = ["sh", "-c", 'echo >"$0"', rig.path("ran")]
        for words in (["a\0b"], ["x" * 128 * KIB], ["x" * 100 * KIB] * 80):
            with pytest.raises(sandline.InvalidRequest):
                await rig.run([*touch, *words])
        for env in ({"a.b": "1"}, {"1a": "1"}, {"": "1"}, {"A": "a\0b"}, {"OPTIND": "x"}):
            with pytest.raises(sandline.InvalidRequest):
                await rig.run(touch, env=env)
        with pytest.raises(FileNotFoundError, match="absent"):
            await rig.box.run(touch, cwd=rig.path("absent"), input=b"unread")
        with pytest.raises(FileNotFoundError, match="absent"):
            async with rig.box.spawn(touch, cwd=rig.path("absent")):
                pass
        assert await rig.names() == []

    @contract_test
    async def test_L2_a_secret_is_on_no_command_line_and_no_disk(self, rig: Rig) -> None:
        canary = secrets.token_hex(16)
        search = """read -r secret
        recent=$(find /tmp "${TMPDIR:-/tmp}" /dev/shm -maxdepth 2 -type f -newer marker -size -999k)
        echo "$secret" | grep -lsz -f - /proc/[0-9]*/cmdline ~/.*history $recent; true"""
        await rig.sh("touch -d @$(($(date +%s) - 2)) marker; cat >planted", input=canary)
        assert rig.path("planted") in await rig.sh(search, input=f"{canary}\n"), (
            "the search did not find a secret that the test planted"
        )
        await rig.sh("rm planted")
        terminals = [None, (80, 24)] if "terminal" in rig.box.capabilities else [None]
        for terminal in terminals:
            script = 'echo "${#SECRET}"; read x'
            async with rig.spawn(script, env={"SECRET": canary}, terminal=terminal) as process:
                assert (await process.stdout.readline()).strip() == b"32"
                assert await rig.sh(search, input=f"{canary}\n") == ""
                for command_line in Path("/proc").glob("[0-9]*/cmdline"):
                    with suppress(OSError):
                        assert canary.encode() not in command_line.read_bytes()
        assert await rig.sh(search, input=f"{canary}\n") == ""

    @contract_test
    async def test_L2_a_secret_is_in_no_log_repr_or_error(self, rig: Rig) -> None:
        canary, seen = secrets.token_hex(16), _Records()
        env, root = {"SECRET": canary}, logging.getLogger()
        level = root.level
        root.addHandler(seen)
        root.setLevel(logging.DEBUG)
        try:
            async with rig.spawn("true", env=env) as process:
                seen.text += f"{process!r} {vars(process)!r} {rig.box!r}"
            for call in (
                rig.run("exit 1", env=env, check=True),
                rig.run("sleep 300", env=env, timeout=0.05),
                rig.box.run("true", env=env, cwd=rig.path("absent")),
                rig.run("true", env={"UID": canary}),
                rig.run("true", env={"SECRET": f"{canary}\0"}),
            ):
                with pytest.raises(sandline.SandlineError) as caught:
                    await call
                seen.text += repr(caught.value) + "".join(traceback.format_exception(caught.value))
        finally:
            root.setLevel(level)
            root.removeHandler(seen)
        assert canary not in seen.text

    @contract_test
    async def test_L3_commands_and_files_belong_to_the_given_user(self, rig: Rig) -> None:
        if "user" not in rig.box.capabilities:
            with pytest.raises(sandline.Unsupported):
                await rig.run("id -u", user="nobody")
        rig.need("user")
        uid = await rig.sh("chmod 777 . && echo s >private && chmod 600 private && id -u nobody")
        assert await rig.sh("id -u >/dev/stdout", user="nobody") == uid
        await rig.box.write_file(rig.path("theirs"), "x", user="nobody")
        assert await rig.sh("stat -c %u theirs") == uid
        with pytest.raises(PermissionError):
            await rig.box.read_file(rig.path("private"), user="nobody")
        async with rig.spawn("sleep 300 & echo $!; wait", user="nobody") as process:
            child = (await process.stdout.readline()).decode().strip()
        assert await rig.alive([child]) == []
        with pytest.raises(sandline.SandlineError, match="nobody-at-all"):
            await rig.run("true", user="nobody-at-all")

    @contract_test
    async def test_L4_concurrent_commands_neither_fail_nor_mix(self, rig: Rig) -> None:
        count, all_running = 100, asyncio.Barrier(100)

        async def converse(number: int) -> None:
            data = random_bytes(20 * KIB, seed=number)
            script = f'echo up; cat; echo "$N" >&2; exit {number}'
            async with rig.spawn(script, env={"N": str(number)}) as process:
                assert await process.stdout.readline() == b"up\n"
                await all_running.wait()
                await process.stdin.write(data)
                await process.stdin.close()
                assert_same(await process.stdout.read(), data)
                assert await process.stderr.read() == b"%d\n" % number
                assert await process.wait() == number

        async with asyncio.TaskGroup() as group:
            for number in range(count):
                group.create_task(converse(number))
