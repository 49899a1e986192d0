"""F6: describing files, and reading part of one."""

import os

import pytest

import sandline
from sandline_contract._data import GIB, KIB, random_bytes
from sandline_contract._rig import Rig, assert_same, contract_test

_NAMES = ["a b", "-rf", "new\nline", "ends in a newline\n", "*", "..x", ".hidden", "é😀", "'\"\\"]
_NAMES += [os.fsdecode(b"\xff\xfe"), "81a4 1 1 1 1 1 1 x ."]


class Listings:
    @contract_test
    async def test_F6_every_legal_name_is_listed_and_described(self, rig: Rig) -> None:
        await rig.sh('n=0; for name; do head -c $((n += 1)) /dev/zero >"./$name"; done', *_NAMES)
        listed = await rig.box.listdir(rig.dir)
        assert {each.name: each.size for each in listed} == {n: i + 1 for i, n in enumerate(_NAMES)}
        for each in listed:
            found = await rig.box.stat(rig.path(each.name))
            assert (found.name, found.kind, found.size) == (each.name, "file", each.size)
            assert sandline.FileInfo.model_validate_json(each.model_dump_json()) == each

    @contract_test
    async def test_F6_kinds_modes_and_times_are_exact(self, rig: Rig) -> None:
        await rig.sh(
            "mkdir -m 1750 d; mkfifo p; ln -s nowhere dangling; ln -s d link; printf abc >f; "
            "chmod 604 f; TZ=UTC touch -t 200102030405.06 f"
        )
        listed = {each.name: each for each in await rig.box.listdir(rig.dir)}
        kinds = {"d": "directory", "dangling": "symlink", "f": "file", "link": "symlink"}
        assert {name: each.kind for name, each in listed.items()} == kinds | {"p": "other"}
        assert (listed["d"].mode, listed["f"].mode) == (0o1750, 0o604)
        assert (listed["f"].modified, listed["dangling"].size) == (981173106, len("nowhere"))
        assert (await rig.box.stat(rig.path("dangling"))).kind == "symlink"
        assert (await rig.box.stat(rig.path("link"), follow_symlinks=True)).kind == "directory"
        assert await rig.box.listdir(rig.path("link")) == []

    @contract_test
    async def test_F6_sizes_owners_and_changes_are_seen(self, rig: Rig) -> None:
        await rig.sh(": >f; ln f g; [ $(id -u) != 0 ] || chown 12:34 f; true")
        for size in (1, 5 * GIB + 1):
            await rig.sh(f"dd if=/dev/null of=f bs=1 seek={size}")
            uid, gid = map(int, (await rig.sh("stat -c '%u %g' f")).split())
            for each in [await rig.box.stat(rig.path("f")), *await rig.box.listdir(rig.dir)]:
                assert each.size == size
                for found, expected in ((each.uid, uid), (each.gid, gid), (each.links, 2)):
                    assert found in (expected, None), each

    @contract_test
    async def test_F6_a_long_listing_is_whole(self, rig: Rig) -> None:
        await rig.sh("n=0; while [ $((n += 1)) -le 3000 ]; do : >$n; done")
        names = [each.name for each in await rig.box.listdir(rig.dir)]
        assert names == sorted(map(str, range(1, 3001)))

    @contract_test
    async def test_F6_failures_are_the_matching_os_errors(self, rig: Rig) -> None:
        await rig.sh(": >f; mkdir -m 0 shut; ln -s nowhere dangling")
        failures = [
            (FileNotFoundError, rig.box.stat, "missing"),
            (FileNotFoundError, rig.box.listdir, "missing"),
            (FileNotFoundError, rig.box.listdir, "dangling"),
            (NotADirectoryError, rig.box.listdir, "f"),
            (NotADirectoryError, rig.box.stat, "f/x"),
        ]
        denied = [(PermissionError, rig.box.listdir, "shut")]
        for kind, call, name in failures + ([] if await rig.is_root() else denied):
            with pytest.raises(kind) as caught:
                await call(rig.path(name))  # type: ignore[operator]
            assert caught.value.filename == rig.path(name)

    @contract_test
    async def test_F1_a_part_of_a_file_is_exact(self, rig: Rig) -> None:
        await rig.box.write_file(rig.path("f"), data := random_bytes(300 * KIB))
        parts = [(5, 70_000), (0, 0), (-10, None), (-10, 4), (-(10**9), 3), (10**9, None)]
        for offset, length in [*parts, (len(data) - 2, 100), (200 * KIB, None)]:
            part = await rig.box.read_file(
                rig.path("f"), offset=offset, length=length, limit=100 * KIB
            )
            assert_same(part, data[offset:][:length])
        with pytest.raises(sandline.OutputLimitExceeded):
            await rig.box.read_file(rig.path("f"), offset=1, limit=100 * KIB)
