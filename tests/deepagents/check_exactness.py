"""Where a backend could lose or alter data without saying so."""

import asyncio

import pytest

import sandline.sync
from sandline_deepagents import SandlineBackend
from tests.support import sshd


@pytest.fixture(scope="module")
def backend():
    with sandline.sync.connect("local") as box:
        yield SandlineBackend(box)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


def test_streams_are_merged_in_order(backend):
    response = backend.execute(r"echo a; echo b >&2; printf 'c\r\n\377'; exit 3", timeout=0)
    assert (response.output, response.exit_code) == ("a\nb\nc\r\n\ufffd", 3)
    assert "syntax" in backend.execute("(").output.lower()


def test_a_timeout_keeps_the_output(backend):
    response = backend.execute("echo so far; sleep 600", timeout=1)
    assert response.exit_code == 124
    assert response.output == "so far\n\n[The command timed out after 1 s, and was killed]"


def test_a_cut_is_marked_where_it_is(backend):
    response = backend.execute("for c in a b; do head -c 3145728 /dev/zero | tr '\\0' $c; done")
    assert response.truncated
    assert response.output.split("\n") == ["a" * 2**21, f"[{2**21} bytes left out]", "b" * 2**21]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a\nb", "c\nd", b"c\r\nd\r\n"),
        (b"a\r\nb\r\n", "a", "c\nd", b"c\r\nd\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\r\nb\nc\r", "a\nb", "d\ne", b"d\r\ne\nc\r"),
        (b"\xef\xbb\xbfa", "a", "b\n", b"\xef\xbb\xbfb\n"),
        pytest.param(b"a", "a", "\1" * 49_000, b"\1" * 49_000, id="too long for a command line"),
    ],
)
def test_an_edit_replaces_the_file_and_changes_nothing_else(backend, file, before, old, new, after):
    file.write_bytes(before)
    file.chmod(0o751)
    with file.open("rb") as original:
        assert backend.edit(str(file), old, new).occurrences == 1
        assert original.read() == before
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o751)


def test_what_is_not_text_is_refused_and_the_file_is_kept(backend, file):
    file.write_bytes(b"caf\xe9")
    assert "UTF-8" in backend.edit(str(file), "c", "d").error
    assert "UTF-8" in backend.write(str(file), "\ud800").error
    assert file.read_bytes() == b"caf\xe9"
    assert backend.grep("caf", str(file)).matches[0]["text"] == "caf\ufffd"


async def test_edits_at_once_all_take_effect(backend, file):
    file.write_text("abcd")
    await asyncio.gather(*(backend.aedit(str(file), old, old.upper()) for old in "abcd"))
    assert file.read_text() == "ABCD"


def test_a_search_never_passes_off_a_failure_or_a_part_as_its_answer(backend, file):
    assert "not found" in backend.grep("a", str(file)).error
    assert backend.write(str(file), "a" * (5 << 20)).error is None
    assert "too large" in backend.grep("a", str(file)).error
    assert backend.grep("\0", str(file)).error


def test_the_agents_own_modules_do_not_run_in_the_file_tools(tmp_path):
    with sandline.sync.connect("local", directory=tmp_path) as box:
        backend, path = SandlineBackend(box), str(tmp_path / "base64.py")
        backend.write(path, "raise SystemExit  # é")
        assert backend.read(path).file_data["content"] == "raise SystemExit  # é"
        assert backend.glob("*", str(tmp_path)).matches == [{"path": path, "is_dir": False}]
        assert backend.grep("é", str(tmp_path), "**/*.py").matches[0]["path"] == path


def test_on_busybox_each_tool_works_or_says_what_is_missing():
    with (
        sshd.openssh(tools="busybox") as server,
        sandline.sync.connect(server.target("dash")) as box,
    ):
        backend, directory = SandlineBackend(box), f"{server.home('dash')}/new"
        path = f"{directory}/file"
        assert backend.write(path, "a").error is None
        assert backend.edit(path, "a", "b").error is None
        assert backend.download_files([path])[0].content == b"b"
        assert backend.ls(directory).entries == [{"path": path, "is_dir": False}]
        assert "python3" in backend.read(path).error
        assert "python3" in backend.glob("*", directory).error
        assert "GNU grep" in backend.grep("b", directory).error
        assert backend.delete(directory).error is None
        assert "not_found" in backend.delete(directory).error
        assert "dash" not in backend.id


def test_a_target_is_not_a_sandbox():
    with pytest.raises(TypeError, match="open sandbox"):
        SandlineBackend("local")
