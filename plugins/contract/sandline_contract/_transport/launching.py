"""L1, L2 and L4: how commands start."""

import asyncio
import logging
import os
import posixpath
import secrets
import traceback

import hypothesis
import pytest
from hypothesis import strategies

import sandline
from sandline.plugin import together
from sandline_contract._data import KIB, random_bytes
from sandline_contract._proc import processes_with
from sandline_contract._rig import Rig, assert_same, contract_test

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


async def assert_runs_once(rig: Rig) -> None:
    """Whatever a command's failure looks like, it is no reason to run it again."""
    complaint = "echo 'Error: connection reset by peer; timed out; try again' >&2"
    endings = [f"exit {code}" for code in (0, 1, 2, 75, 124, 125, 126, 127, 137, 254, 255)]
    endings += [f"{complaint}; exit 1", f"{complaint}; exit 255", "kill -9 $$", "kill -PIPE $$"]
    for ending in endings:
        await rig.run(["sh", "-c", f'echo "$0" >>runs; {ending}', ending])
    with pytest.raises(sandline.CommandTimeout):
        await rig.run("echo timeout >>runs; exec sleep 300", timeout=0.2)
    runs = (await rig.sh("cat runs")).splitlines()
    assert runs in (endings, [*endings, "timeout"]), f"each must run once, but these ran: {runs}"


async def run_in_turn(rig: Rig, count: int) -> None:
    async def some(first: int) -> None:
        for number in range(first, count, 4):
            result = await rig.run(f"echo {number}; exit {number % 3}")
            assert (result.returncode, result.stdout) == (number % 3, b"%d\n" % number)

    await together(*map(some, range(4)))


async def converse_at_once(rig: Rig, count: int) -> None:
    all_running = asyncio.Barrier(count)

    async def converse(number: int) -> None:
        data = random_bytes(20 * KIB, seed=number)
        script = f'echo up; cat; echo "$N" >&2; exit {number % 256}'
        async with rig.spawn(script, env={"N": str(number)}) as process:
            assert await process.stdout.readline() == b"up\n"
            await all_running.wait()
            await process.stdin.write(data)
            await process.stdin.close()
            assert_same(await process.stdout.read(), data)
            assert await process.stderr.read() == b"%d\n" % number
            assert await process.wait() == number % 256

    await together(*map(converse, range(count)))


class Launching:
    @contract_test
    async def test_L1_arguments_arrive_exact(self, rig: Rig) -> None:
        assert (await rig.run([*_PRINT_WORDS, *_AWKWARD])).stdout == _terminated(_AWKWARD)
        large = [random_bytes(32 * KIB, seed).hex() for seed in range(16)]
        assert_same((await rig.run([*_PRINT_WORDS, *large])).stdout, _terminated(large))

    @contract_test
    async def test_L1_many_and_long_words_arrive_exact(self, rig: Rig) -> None:
        words = list(map(str, range(5000)))
        assert_same((await rig.run([*_PRINT_WORDS, *words])).stdout, _terminated(words))
        env = {f"v_{n}": str(n) for n in range(300)} | {"long": random_bytes(50 * KIB).hex()}
        env |= {"HOME": "/elsewhere", "LANG": "C", "TERM": "vt52", "LD_BIND_NOW": "1"}
        lines = (await rig.run(["env"], env=env)).stdout.decode(errors="replace").splitlines()
        assert {f"{name}={value}"[:200] for name, value in env.items()} <= {s[:200] for s in lines}
        assert f"long={env['long']}" in lines

    @contract_test
    async def test_L1_the_first_word_is_a_program_and_no_shell_code(self, rig: Rig) -> None:
        names = ["a b", "a=b", "$x;", "*"]
        script = 'for n; do printf "#!/bin/sh\\necho ran" >"$n"; chmod +x "$n"; done'
        await rig.sh(script, *names)
        for name in names:
            for argv in ([f"./{name}"], [name]):
                result = await rig.run(argv, env={"PATH": f"{rig.dir}:/bin:/usr/bin"})
                assert (result.returncode, result.stdout) == (0, b"ran\n"), argv
        assert (await rig.run(["echo hi"])).returncode == 127

    @contract_test
    async def test_L1_a_command_runs_exactly_once(self, rig: Rig) -> None:
        await assert_runs_once(rig)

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
        inherited = 'echo "${HOME-} $PATH"'
        assert await rig.sh(inherited, env={"V": "1"}) == await rig.sh(inherited)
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
        await rig.sh("mkdir -p a/b; ln -s a/b link")
        for name, meant in {"link": "a/b", "link/..": "a", "a//./b/": "a/b"}.items():
            found = await rig.box.run("pwd -P", cwd=rig.path(name))
            assert found.stdout == f"{scratch}/{meant}\n".encode()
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
        with pytest.raises(NotADirectoryError):
            await rig.box.run(touch, cwd="/proc/version")
        assert await rig.names() == []

    @contract_test
    async def test_L2_a_secret_is_on_no_command_line_and_no_disk(self, rig: Rig) -> None:
        rig.need_private_input()
        canary = secrets.token_hex(16)
        await rig.mark_time()
        await rig.sh("cat >planted", input=canary)
        assert "./planted" in await rig.files_that_hold(canary), (
            "the search did not find a secret that the test planted"
        )
        await rig.sh("rm planted")
        for terminal in rig.terminals:
            script = 'echo "${#SECRET}"; read x'
            async with rig.spawn(script, env={"SECRET": canary}, terminal=terminal) as process:
                assert (await process.stdout.readline()).strip() == b"32"
                assert await rig.files_that_hold(canary) == []
                assert processes_with(canary.encode(), "cmdline") == []
        users = [None, "nobody"] if "user" in rig.box.capabilities else [None]
        for user in users:  # these may start in another way
            await rig.box.run("true", cwd="/", env={"SECRET": canary}, user=user)
            async with rig.box.session(cwd="/", env={"SECRET": canary}, user=user):
                assert await rig.files_that_hold(canary) == []
        assert await rig.files_that_hold(canary) == []

    @contract_test
    async def test_L2_a_secret_is_in_no_log_repr_or_error(self, rig: Rig) -> None:
        rig.need_private_input()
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
    async def test_L4_concurrent_commands_neither_fail_nor_mix(self, rig: Rig) -> None:
        await converse_at_once(rig, 100)

    @contract_test
    async def test_L4_concurrent_file_operations_neither_fail_nor_mix(self, rig: Rig) -> None:
        async def copy(number: int) -> None:
            path, data = rig.path(f"new/{number}"), random_bytes(50 * KIB + number, number)
            await rig.box.write_file(path, data)
            await rig.box.write_file(rig.path("shared"), data)
            assert_same(await rig.box.read_file(path), data)

        await together(*map(copy, range(12)))
        digests = (await rig.sh("sha256sum shared new/*")).split()[::2]
        assert digests[0] in digests[1:]
        assert await rig.names() == ["new", "shared"]

    @contract_test
    async def test_L4_hundreds_of_commands_wear_nothing_out(self, rig: Rig) -> None:
        await run_in_turn(rig, 520)
