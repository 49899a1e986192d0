import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sandline
from sandline._core.target import Options, Target, parse_options


@pytest.mark.parametrize(
    ("text", "fields", "query"),
    [
        ("local", {"scheme": "local"}, {}),
        (" LOCAL:/a b/%23c#d\r\n", {"scheme": "local", "path": "/a b/#c#d"}, {}),
        ("local:///a", {"scheme": "local", "path": "/a"}, {}),
        ("x:?image=a:1&net", {"scheme": "x"}, {"image": "a:1", "net": "true"}),
        ("x://Name?f=a+b&f=c%26", {"scheme": "x", "host": "Name"}, {"f": ["a+b", "c&"]}),
        (
            "ssh://me@corp@[::1]:2222/~/w",
            {"scheme": "ssh", "user": "me@corp", "host": "::1", "port": 2222, "path": "/~/w"},
            {},
        ),
    ],
)
def test_parsing(text, fields, query):
    target, options = Target.parse(text)
    assert (target.model_dump(exclude_none=True), options) == (fields, query)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "starts with its scheme"),
        ("/some/dir", "local:/dir"),
        ("me@host", "ssh://user@host"),
        ("local:relative", "absolute"),
        ("ssh://host:dir", "host:port"),
        ("ssh://host:70000", "65535"),
        ("ssh://::1", r"\[::1\]"),
        ("local:/a%00", "NUL"),
        ("local:/%ff", "%25"),
    ],
)
def test_a_bad_target_says_how_to_write_it(text, advice):
    with pytest.raises(sandline.InvalidRequest, match=advice):
        Target.parse(text)


def test_a_password_is_never_shown():
    target, _ = Target.parse("ssh://me:hunter%402@host")
    assert target.password.get_secret_value() == "hunter@2"
    assert "hunter" not in repr(target) + target.model_dump_json()
    with pytest.raises(sandline.InvalidRequest) as caught:
        Target.parse("ssh://me:hunter/2@host")
    assert "hunter" not in str(caught.value)


@given(st.text(alphabet="ab:/@[]?&=%09. \n"))
def test_any_text_parses_or_is_refused(text):
    with contextlib.suppress(sandline.InvalidRequest):
        assert Target.parse(text)[0].scheme


async def test_directory_wins_over_the_path_of_the_target(tmp_path):
    (odd := tmp_path / "a?b%20").mkdir()
    async with sandline.connect("local:/missing", directory=str(odd)) as box:
        assert (await box.run("pwd")).stdout.decode() == f"{odd}\n"
    with pytest.raises(sandline.InvalidRequest, match="absolute"):
        async with sandline.connect("local", directory="relative"):
            pass


class Lists(Options):
    mount: list[str] | None = None
    port: tuple[int, ...] = ()
    tag: frozenset[str] = frozenset()
    name: str = ""


def test_a_list_option_may_be_given_once():
    options = parse_options(Lists, Target.parse("x:?mount=ab&port=80&tag=cd&name=e")[1], "x")
    assert options == Lists(mount=["ab"], port=(80,), tag={"cd"}, name="e")
    with pytest.raises(sandline.InvalidRequest, match=r"^x: option 'port': .* valid integer"):
        parse_options(Lists, {"mount": "a", "port": "http"}, "x")
