"""Starting the launcher in the sandbox: the command line, and the modules that follow on stdin."""

import functools
import marshal
import re
import sys
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING

from sandline._builtin.launchers.python.modules import MOUNT_POINT, STANDARD_MODULES
from sandline._builtin.launchers.settings import ShellSettings
from sandline._builtin.launchers.startup import StartupOutput
from sandline._builtin.scripts import script
from sandline._core.errors import ConnectFailed
from sandline._core.requests import CHUNK, Source

if TYPE_CHECKING:
    from sandline._builtin.launchers.python.remote.settings import Settings

# The imports come first. They show that this Python is whole, and run while the modules travel.
_BOOT = (
    'import sys;sys.version_info<(3,8)and sys.exit("it is older than 3.8");'
    f"import {','.join(STANDARD_MODULES)};"
    "int(sys.argv[1])and os.kill(int(sys.argv[1]),_signal.SIGUSR1);os.set_blocking(0,True);"
    'p=marshal.load(open(0,"rb",closefd=False));exec(p[0]);start(p)'
)
_KEPT = 1000
_FOR_A_NETWORK = 6  # a level of zlib
_MARSHAL_VERSION = 4  # which every Python since 3.4 reads
_STARTING, _UNUSABLE = b"sandline:starting\n", b"sandline:unusable\n"


class NoPython(ConnectFailed):
    """The sandbox has a working shell, but cannot run the Python launcher."""


def launcher_argv(settings: ShellSettings) -> tuple[str, ...]:
    """The script goes in the tag, so that the shell's command line has no word for `pkill -f`."""
    candidates = [
        *filter(None, [settings.interpreter]),
        "python3",
        "python",
        f"{MOUNT_POINT}/python",
    ]
    # A transport's own process may show this argv, so it does not spell out "python" either.
    words = " ".join(map(_quote, candidates)).replace("python", 'pytho""n')
    # Its first word is the role, as in the tags of the sh launcher's processes.
    given = f"launcher= sl_tag={settings.tag} sl_boot={_quote(_BOOT)}; set -- {words}; "
    text = given + script("launchers/python/start.sh").replace("\n", " ")
    return ("env", f"{settings.tag}={text}", "sh", "-c", f'eval "${settings.tag}"')


def _quote(word: str) -> str:
    return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", word) + '"'


def payload(settings: "Settings") -> bytes:
    compression = 0 if not settings["lease"] else 1 if settings["is_disposable"] else _FOR_A_NETWORK
    loader, modules = _bundle(compression)
    return marshal.dumps((loader, modules, dict(settings), _BOOT), _MARSHAL_VERSION)


@functools.cache
def _bundle(compression: int) -> tuple[bytes, bytes]:
    """Return the loader's source, and the other modules as it takes them."""
    paths = {path.stem: path for path in Path(__file__).with_name("remote").glob("*.py")}
    loader = paths.pop("loader").read_bytes()
    sources = {name: path.read_bytes() for name, path in paths.items()}
    # Bytecode saves the time to compile, but on a network it takes longer than that to send.
    code = {
        name: marshal.dumps(SourceFileLoader(name, str(path)).get_code(name))
        for name, path in paths.items()
        if compression != _FOR_A_NETWORK
    }
    version = f"{sys.implementation.name} {sys.hexversion >> 16}"
    modules = marshal.dumps((sources, version, code), _MARSHAL_VERSION)
    return loader, zlib.compress(modules, compression)


class BootOutput(StartupOutput):
    """What the shell printed before the launcher's greeting. It tells how far the start came."""

    def __init__(self) -> None:
        super().__init__()
        self.shell_has_started = False
        self._recent = b""

    async def collect(self, source: Source) -> None:
        while chunk := await source.read(CHUNK):
            self.add(chunk)
            self.check()

    def add(self, data: bytes) -> None:
        super().add(data.replace(_STARTING, b""))
        _, starting, after = (self._recent + data).rpartition(_STARTING)
        self.shell_has_started |= bool(starting)
        self._recent = after[-_KEPT:]

    def check(self) -> None:
        if _UNUSABLE in self._recent:
            raise self.no_python("it has no `python3` that runs")

    def no_python(self, reason_if_silent: str) -> NoPython:
        lines = self._recent.partition(_UNUSABLE)[0].decode(errors="replace").strip().splitlines()
        reason = f"it said {lines[-1]!r}" if lines else reason_if_silent
        return NoPython(f"the sandbox cannot run the Python launcher: {reason}")
