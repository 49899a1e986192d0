"""The first code that runs in the sandbox. It imports the other modules from memory."""

from __future__ import annotations

import marshal
import sys
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_PACKAGE = "sandline_launcher"


class _Importer:
    def __init__(self, sources: dict[str, bytes], version: str, code: dict[str, bytes]) -> None:
        self._sources = sources
        self._code = code if version == f"{sys.implementation.name} {sys.hexversion >> 16}" else {}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] != _PACKAGE:
            return None
        spec: ModuleSpec = type(sys.__spec__)(name, self, is_package=name == _PACKAGE)  # type: ignore[arg-type]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.partition(".")[2]
        if name in self._code:
            exec(marshal.loads(self._code.pop(name)), vars(module))
        elif name:
            exec(compile(self._sources.pop(name), f"{name}.py", "exec", optimize=2), vars(module))


def start(payload: tuple[str, bytes, dict[str, object], str]) -> None:
    _, modules, settings, boot = payload
    sys.meta_path.insert(0, _Importer(*marshal.loads(zlib.decompress(modules))))
    __import__(f"{_PACKAGE}.main", fromlist=["main"]).main(settings, boot, marshal.dumps(payload))
