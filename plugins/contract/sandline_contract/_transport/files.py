"""F1 to F4: reading and writing single files."""

import asyncio
import os
import posixpath
import random
from collections.abc import Awaitable, Callable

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
from sandline_contract._rig import Rig, assert_same, contract_test, eventually


class Files:
    @contract_test
    async def test_F1_the_receipt_counts_bytes_and_matches_the_disk(self, rig: Rig) -> None:
        for content in (
            "é😀\r\n",
            b"",
            ALL_BYTES,
            random_bytes(MIB),
            random_bytes(MIB + 1),
            random_bytes(32 * MIB),
        ):
            data = content.encode() if isinstance(content, str) else content
            receipt = await rig.box.write_file(rig.path("f"), content)
            assert (receipt.size, receipt.sha256, receipt.atomic) == (len(data), sha256(data), True)
            assert await rig.digest("f") == sha256(data)
            assert_same(await rig.box.read_file(rig.path("f")), data)

    @contract_test
    async def test_F1_each_direction_is_exact_by_itself(self, rig: Rig) -> None:
        """A command is the other side, so that one mistake cannot undo another."""
        contents = [suggestive_text().encode(), bytes(70_000), b"a\0\0", b"\n", b""]
        for data in contents + [random_bytes(n, n) for n in awkward_sizes(64 * KIB + 1)[::-1]]:
            await rig.box.write_file(rig.path("written"), data)
            assert await rig.sh("cat >read; sha256sum <written", input=data) == f"{sha256(data)}  -"
            assert_same(await rig.box.read_file(rig.path("read")), data)

    @contract_test
    async def test_F1_no_call_answers_from_memory(self, rig: Rig) -> None:
        path = rig.path("d/f")
        for _ in range(2):
            await rig.box.write_file(path, "one")
            assert (await rig.sh("cat d/f"), await rig.box.read_file(path)) == ("one", b"one")
            await rig.sh("touch -r d/f time; printf two >d/f; touch -r time d/f")
            assert await rig.box.read_file(path) == b"two"
            await rig.box.write_file(path, "one")
            assert await rig.sh("cat d/f; rm -r d") == "one"
            with pytest.raises(FileNotFoundError):
                await rig.box.read_file(path)

    @contract_test
    async def test_F1_a_read_raises_at_its_limit(self, rig: Rig) -> None:
        await rig.sh("printf 12345 >f")
        assert await rig.box.read_file(rig.path("f"), limit=5) == b"12345"
        for path in (rig.path("f"), "/proc/self/status"):  # files in /proc report a size of 0
            with pytest.raises(sandline.OutputLimitExceeded):
                await rig.box.read_file(path, limit=4)

    @contract_test
    async def test_F1_a_file_goes_up_and_comes_down(self, rig: Rig) -> None:
        data, source, copy = (
            random_bytes(3 * MIB + 5),
            rig.local_dir / "a",
            rig.local_dir / "new" / "b",
        )
        source.write_bytes(data)
        source.chmod(0o751)
        sent = await rig.box.upload(source, rig.path("sub/f"))
        assert await rig.digest("sub/f") == sha256(data)
        fetched = await rig.box.download(rig.path("sub/f"), copy)
        assert sent == fetched == sandline.Transfer(files=1, size=len(data))
        assert_same(copy.read_bytes(), data)
        assert copy.stat().st_mode & 0o777 == 0o751

    @contract_test
    async def test_F2_a_cancelled_write_leaves_the_file_whole(self, rig: Rig) -> None:
        old, new = b"old", random_bytes(16 * MIB)
        source = rig.local_dir / "new"
        source.write_bytes(new)
        for offset in (0, MIB, 9 * MIB, len(new)):
            await rig.box.write_file(rig.path("f"), old)

            def cancel_at_offset(sent: int, offset: int = offset) -> None:
                if sent >= offset:
                    call.cancel()  # noqa: B023

            call = asyncio.create_task(
                rig.box.upload(source, rig.path("f"), progress=cancel_at_offset)
            )
            await asyncio.wait([call])
            assert call.cancelled()
            assert await rig.digest("f") in (sha256(old), sha256(new))
            assert await rig.names() == ["f"]

    @contract_test
    async def test_F2_an_atomic_write_never_touches_the_old_file(self, rig: Rig) -> None:
        cases = [("", b""), ("", b"new"), ("", random_bytes(MIB)), ("ln f g", b"new")]
        cases += [("mv f g; ln -s g f", b"new"), ("chown 12:34 f; chmod 777 f", b"new")]
        for preparation, data in cases:
            script = f"rm -f f g; echo old >f; {preparation or ':'}; exec 3<f; echo; read x"
            async with rig.spawn(f"{script}; cat <&3") as holder:
                await holder.stdout.readline()
                assert (await rig.box.write_file(rig.path("f"), data)).atomic, preparation
                await holder.stdin.write(b"\n")
                assert_same(await holder.stdout.read(), b"old\n")
            assert await rig.names() in (["f"], ["f", "g"])

    @contract_test
    async def test_F2_a_write_whose_source_fails_leaves_the_file_whole(self, rig: Rig) -> None:
        (source := rig.local_dir / "new").write_bytes(random_bytes(4 * MIB))
        await rig.sh("echo old >f")
        with pytest.raises(sandline.SandlineError):
            await rig.box.upload(source, rig.path("f"), progress=lambda _: os.truncate(source, 0))
        assert (await rig.digest("f"), await rig.names()) == (sha256(b"old\n"), ["f"])

    @contract_test
    async def test_F2_a_cut_write_leaves_the_file_whole(self, rig: Rig) -> None:
        link = rig.link("cut_after")
        old, new = b"old", random_bytes(4 * MIB)

        async def no_temporary_file() -> bool:
            return await rig.names() == ["f"]

        for offset in random.Random(0).sample(range(len(new)), 3):
            await rig.box.write_file(rig.path("f"), old)
            link.cut_after(offset)
            with pytest.raises(sandline.ConnectionLost):
                await rig.box.write_file(rig.path("f"), new)
            await eventually(no_temporary_file, "the temporary file to be removed")
            assert await rig.digest("f") == sha256(old)

    @contract_test
    async def test_F2_a_copy_in_place_must_be_asked_for(self, rig: Rig) -> None:
        user = "nobody" if await rig.is_root() and "user" in rig.box.capabilities else None
        await rig.sh("chmod 755 . && mkdir d && echo old >d/f && chmod 666 d/f && chmod 555 d")
        if user is None and await rig.succeeds("mkdir d/trial && rmdir d/trial"):
            # This account can write to a read-only directory, so the write must be atomic even
            # though atomic=False allows a write in place.
            assert (await rig.box.write_file(rig.path("d/f"), "new", atomic=False)).atomic
            return
        with pytest.raises(PermissionError, match="atomic=False"):
            await rig.box.write_file(rig.path("d/f"), "new", user=user)
        assert await rig.sh("cat d/f") == "old"
        receipt = await rig.box.write_file(rig.path("d/f"), "new", atomic=False, user=user)
        assert (receipt.atomic, await rig.sh("cat d/f")) == (False, "new")
        assert await rig.names("d") == ["f"]

    @contract_test
    async def test_F3_an_overwrite_keeps_mode_and_owner(self, rig: Rig) -> None:
        (source := rig.local_dir / "f").write_text("uploaded")
        for mode in ("750", "666", "600"):
            await rig.sh(f"echo old >f; chmod {mode} f; [ $(id -u) != 0 ] || chown 12:34 f; true")
            before = await rig.sh("stat -c '%a %u %g' f")
            await rig.box.write_file(rig.path("f"), "new")
            assert await rig.sh("stat -c '%a %u %g' f; cat f") == f"{before}\nnew"
            await rig.box.upload(source, rig.path("f"))
            assert await rig.sh("stat -c '%a %u %g' f; cat f; rm f") == f"{before}\nuploaded"

    @contract_test
    async def test_F3_a_write_goes_through_links(self, rig: Rig) -> None:
        await rig.sh("mkdir d; echo old >d/f; ln -s f d/near; ln -s d/near far; ln -s d/g dangling")
        await rig.box.write_file(rig.path("far"), "new")
        await rig.box.write_file(rig.path("dangling"), "made")
        assert await rig.sh("[ -L far -a -L d/near -a -L dangling ] && cat d/f d/g") == "newmade"
        assert await rig.box.read_file(rig.path("far")) == b"new"

    @contract_test
    async def test_F3_parents_are_created_with_the_usual_modes(self, rig: Rig) -> None:
        await rig.box.write_file(rig.path("a/b/f"), "x")
        usual = await rig.sh("mkdir d; echo >d/g; stat -c %a d d/g")
        assert await rig.sh("stat -c %a a/b a/b/f") == usual

    @contract_test
    async def test_F3_a_read_only_file_is_refused(self, rig: Rig) -> None:
        await rig.sh("echo old >f; chmod 444 f")
        for atomic in (True, False):
            with pytest.raises(PermissionError):
                await rig.box.write_file(rig.path("f"), "new", atomic=atomic)
        assert (await rig.sh("cat f"), await rig.names()) == ("old", ["f"])

    @contract_test
    async def test_F4_any_legal_name_works(self, rig: Rig) -> None:
        names = [
            "a b",
            " ",
            "it's",
            '"',
            "a\nb",
            "end\n",
            "-rf",
            "-",
            "$(x)",
            "*",
            "\\",
            "~",
            "é😀",
            *("e\u0301", "a%20b+c?d#e&f", "a:b", "..x", "{a,b}[c]", "a\tb\r"),
        ]
        for name in [*names, "x" * 255, os.fsdecode(b"\xff\x81")]:
            await rig.box.write_file(rig.path(f"{name}/{name}"), b"data")
            assert await rig.sh('cat "./$1/$1"', name) == "data", name
            assert await rig.box.read_file(rig.path(f"{name}/{name}")) == b"data", name

    @contract_test
    async def test_F4_a_path_means_what_it_means_to_a_command(self, rig: Rig) -> None:
        home, scratch = (await rig.box.run("pwd -P")).stdout.decode()[:-1], await rig.sh("pwd -P")
        await rig.sh("mkdir -p a/b; ln -s a/b link")
        for path in (posixpath.relpath(f"{scratch}/a/f", home), rig.path("link/../f")):
            await rig.box.write_file(path, path)
            assert await rig.sh("cat a/f") == path
            assert await rig.box.read_file(path) == path.encode()
            assert (await rig.box.stat(path)).size == len(path.encode())
            assert len(await rig.box.listdir(posixpath.dirname(path))) == 2

    @contract_test
    async def test_F4_failures_are_the_matching_oserror_with_the_path(self, rig: Rig) -> None:
        await rig.sh("mkdir d; echo >f; mkfifo fifo; ln -s loop loop; echo >locked; chmod 0 locked")
        read, write = rig.box.read_file, lambda path: rig.box.write_file(path, "x")
        cases: list[tuple[Callable[[str], Awaitable[object]], str, type[OSError]]] = [
            (read, "absent", FileNotFoundError),
            (read, "d", IsADirectoryError),
            (write, "d", IsADirectoryError),
            (write, "new/", IsADirectoryError),
            (read, "f/x", NotADirectoryError),
            (write, "f/x", NotADirectoryError),
            (write, "f/x/y", NotADirectoryError),
            (write, "locked", PermissionError),
            *[(call, name, OSError) for call in (read, write) for name in ("fifo", "loop")],
            (write, "x" * 256, OSError),
            *([] if await rig.is_root() else [(read, "locked", PermissionError)]),
        ]
        for call, name, kind in cases:
            with pytest.raises(kind) as caught:
                await call(rig.path(name))
            assert isinstance(caught.value, sandline.SandlineError)
            assert caught.value.filename == rig.path(name)
        assert await rig.names() == ["d", "f", "fifo", "locked", "loop"]
