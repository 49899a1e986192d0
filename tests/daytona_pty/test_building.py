"""What identifies a build's context, and how connections share one build."""

import asyncio

import pytest

from sandline_daytona_pty._building import _once
from sandline_daytona_pty._context import Context

RULES = [
    ("*.log", "a.log", False),
    ("*.log", "sub/a.log", True),
    ("**/*.log", "sub/deep/a.log", False),
    ("/sub/", "sub/deep/a", False),
    ("su?", "sub/a", False),
    ("#a", "#a", True),
    ("a.b", "axb", True),
    ("sub\n!sub/kept", "sub/kept", True),
    ("sub\n  ! sub/kept\n.git", "sub/kept", True),
    ("sub\n!sub/kept\n.git", ".git/index", False),
    ("*", "Dockerfile", True),
]


@pytest.mark.parametrize(("rules", "name", "counts"), RULES)
def test_a_file_counts_unless_it_is_surely_ignored(tmp_path, rules, name, counts):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / ".dockerignore").write_text(rules)
    for each in ("Dockerfile", name):
        (tmp_path / each).write_text("one")
    context = Context.find(str(tmp_path), "Dockerfile")
    before = context.digest()
    (tmp_path / name).write_text("two")
    assert (context.digest() != before) == counts


def test_names_modes_and_links_count_and_the_contexts_place_does_not(tmp_path):
    root = tmp_path / "here"
    root.mkdir()
    for name in ("Dockerfile", "a"):
        (root / name).touch()
    (root / ".dockerignore").write_text("*")
    (root / "Dockerfile.dockerignore").touch()  # which takes its place
    context = Context.find(str(root), "Dockerfile")
    digests = [context.digest()]
    for change in (
        lambda: (root / "a").chmod(0o755),
        lambda: (root / "a").rename(root / "b"),
        lambda: (root / "link").symlink_to("."),
        lambda: (root / "empty").mkdir(),
    ):
        change()
        digests.append(context.digest())
    assert len(set(digests)) == 5
    assert Context.find(str(root.rename(tmp_path / "there")), "Dockerfile").digest() == digests[-1]


async def test_a_waiter_takes_over_from_a_cancelled_builder_and_a_failure_is_shared():
    started, finish = asyncio.Queue(), asyncio.Event()

    async def build():
        started.put_nowait(None)
        await finish.wait()
        raise ValueError

    first, *others = [asyncio.create_task(_once("key", build)) for _ in range(4)]
    await started.get()
    first.cancel()
    await started.get()
    finish.set()
    results = await asyncio.gather(*others, return_exceptions=True)
    assert ([type(each) for each in results], started.empty()) == ([ValueError] * 3, True)
