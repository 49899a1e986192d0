"""F5: directory trees."""

import os
import stat
from pathlib import Path

import pytest

import sandline
from sandline_contract._data import MIB, random_bytes, sha256
from sandline_contract._rig import Rig, contract_test


def _describe(root: Path) -> dict[str, object]:
    found: dict[str, object] = {}
    for directory, directories, files in os.walk(root):
        for path in (Path(directory, name) for name in directories + files):
            mode, name = path.lstat().st_mode, str(path.relative_to(root))
            if stat.S_ISLNK(mode):
                found[name] = os.readlink(path)
            else:
                found[name] = (stat.filemode(mode), path.is_file() and sha256(path.read_bytes()))
    return found


def _make_tree(root: Path, files: dict[str, bytes]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


class Trees:
    @contract_test
    async def test_F5_a_tree_keeps_modes_links_and_empty_directories(self, rig: Rig) -> None:
        files = {"run": b"#!", "big": random_bytes(2 * MIB), "d/.hidden": b"", "sealed/f": b"x"}
        files |= {"-a b\n'é\\": b"odd", f"{'long' * 40}/{'name' * 40}": b"long"}
        root = _make_tree(rig.local_dir / "tree", files)
        (root / "empty").mkdir()
        (root / "d/near").symlink_to("../run")
        (root / "dangling").symlink_to("/no/such/" + "place" * 30)
        for name, mode in {"run": 0o750, "big": 0o444, "empty": 0o711, "sealed": 0o555}.items():
            (root / name).chmod(mode)

        sent = await rig.box.upload(root, rig.path("new/tree"))
        seen = await rig.sh("cd new/tree; stat -c %a run big empty sealed; readlink d/near")
        assert seen.split() == ["750", "444", "711", "555", "../run"]
        fetched = await rig.box.download(rig.path("new/tree"), rig.local_dir / "copy")
        assert _describe(rig.local_dir / "copy") == _describe(root)
        assert sent == fetched == sandline.Transfer(files=6, size=sum(map(len, files.values())))

    @contract_test
    async def test_F5_a_tree_merges_into_what_is_there(self, rig: Rig) -> None:
        await rig.sh("mkdir -p t/d; printf far >t/d/both; printf far >t/d/far")
        root = _make_tree(
            rig.local_dir / "t", {"d/both": b"near", "d/near": b"near", "e/f": b"near"}
        )
        await rig.box.upload(root, rig.path("t"))
        assert await rig.sh("cd t; cat d/both d/far d/near e/f") == "nearfarnearnear"
        assert await rig.names("t") == ["d", "e"]

        other = _make_tree(rig.local_dir / "other", {"d/both": b"old", "d/own": b"own"})
        await rig.box.download(rig.path("t"), other)
        contents = {path.name: path.read_bytes() for path in (other / "d").iterdir()}
        assert contents == {"both": b"near", "far": b"far", "near": b"near", "own": b"own"}
        assert sorted(os.listdir(other)) == ["d", "e"]

    @contract_test
    async def test_F5_a_link_out_of_the_tree_is_not_read(self, rig: Rig) -> None:
        outside = _make_tree(rig.local_dir / "outside", {"secret": b"near"})
        (rig.local_dir / "t").mkdir()
        (rig.local_dir / "t/out").symlink_to(outside)
        assert (await rig.box.upload(rig.local_dir / "t", rig.path("t"))).files == 0
        await rig.sh('mkdir outside; echo far >outside/secret; ln -s "$PWD/outside" t/back')
        assert (await rig.box.download(rig.path("t"), rig.local_dir / "copy")).files == 0
        links = {"out": str(outside), "back": await rig.sh("readlink t/back")}
        assert _describe(rig.local_dir / "copy") == links

    @contract_test
    async def test_F5_an_upload_does_not_write_through_a_link(self, rig: Rig) -> None:
        await rig.sh("mkdir t out; echo safe >out/f; ln -s ../out/f t/f; ln -s ../out t/d")
        await rig.sh("ln -s ../out t/g")
        with pytest.raises(NotADirectoryError):
            await rig.box.upload(
                _make_tree(rig.local_dir / "a", {"d/f": b"x", "b": b""}), rig.path("t")
            )
        assert await rig.names("t") == ["d", "f", "g"]
        await rig.box.upload(_make_tree(rig.local_dir / "b", {"f": b"x", "g": b"y"}), rig.path("t"))
        assert await rig.sh("cat t/f t/g out/f; ls -A out") == "xysafe\nf"

    @contract_test
    async def test_F5_a_download_does_not_write_through_a_link(self, rig: Rig) -> None:
        outside, root = _make_tree(rig.local_dir / "out", {"f": b"safe"}), rig.local_dir / "t"
        before = _describe(outside)
        root.mkdir()
        (root / "f").symlink_to(outside / "f")
        (root / "d").symlink_to(outside)
        await rig.sh("mkdir -p a/d b; printf x >a/d/f; printf x >b/f")
        with pytest.raises(NotADirectoryError):
            await rig.box.download(rig.path("a"), root)
        await rig.box.download(rig.path("b"), root)
        assert ((root / "f").read_bytes(), _describe(outside)) == (b"x", before)
        assert sorted(os.listdir(root)) == ["d", "f"]
