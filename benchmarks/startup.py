"""The command line's start, beside that of release one. Each is installed in a new environment."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import Row
from benchmarks.peers import program

RELEASE_ONE = "b546dbe"
_INSTALL = """
uv=$1 python=$2 && shift 2 && "$uv" venv -q --python "$python" "$0" &&
"$uv" pip install -q --compile-bytecode --python "$0/bin/python" "$@"
"""


async def _install(environment, source):
    plugins = [f"{source}/plugins/{name}" for name in ("agent", "container", "contract", "ssh")]
    uv = Path(sys.executable).with_name("uv")
    await program("sh", "-c", _INSTALL, environment, uv, sys.executable, source, *plugins)
    return f"{environment}/bin/sandline"


async def _race(arguments, goal):
    with tempfile.TemporaryDirectory() as scratch:
        unpack = f'git archive --prefix=old/ {RELEASE_ONE} | tar -xC "$0"'
        await program("sh", "-c", unpack, scratch)
        programs = {
            "sandline": await _install(f"{scratch}/now", "."),
            "release one": await _install(f"{scratch}/then", f"{scratch}/old"),
        }
        contenders = {name: partial(program, path, *arguments) for name, path in programs.items()}
        return await Row(f"sandline {' '.join(arguments)}", goal).race(contenders, 41)


async def startup_version():
    return await _race(["--version"], 0.6)


async def startup_run():
    return await _race(["run", "--", "true"], 0.75)
