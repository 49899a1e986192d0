"""Copies the interpreter that runs it, so that the copy works in any Linux root.

Usage: python -IS -c SOURCE DIRECTORY MODULE...

It imports the modules, and copies only what is loaded by then. For that reason it makes its own
imports late. DIRECTORY gets:

    python    a shell script that runs the copy
    bin/      the executable
    lib/      the dynamic loader and the shared libraries
    modules/  the standard modules, compiled
"""

import os
import sys

AT_BASE = 7
# glibc loads these on demand, to read /etc/passwd and /etc/group. The image's would not match it.
NAME_SERVICES = ("libnss_files.so.2", "libnss_compat.so.2")
# The image's locale could need a codec that the copy lacks, so it always uses UTF-8.
SCRIPT = """#!/bin/sh
exec "${0%/*}/lib/LOADER" --library-path "${0%/*}/lib" "${0%/*}/bin/interpreter" -Xutf8 "$@"
"""


def module_files() -> dict[str, str]:
    """Map the file of each imported module to its path in a directory of modules."""
    files = {}
    for module in list(sys.modules.values()):
        if (spec := getattr(module, "__spec__", None)) and spec.has_location:
            parents = spec.parent.split(".")
            files[spec.origin] = os.path.join(*parents, os.path.basename(spec.origin))
    return files


def loaded_libraries() -> tuple[str, list[str]]:
    """Return the paths of the dynamic loader and of all that it has loaded.

    /proc/self/maps would not do: it resolves links, and the loader looks for the links' names.
    """
    import ctypes

    class Library(ctypes.Structure):
        _fields_ = (("address", ctypes.c_size_t), ("path", ctypes.c_char_p))

    paths: dict[int, str] = {}

    def note(library: "ctypes._Pointer[Library]", size: int, data: int) -> int:
        paths[library.contents.address] = os.fsdecode(library.contents.path or b"")
        return 0

    libc = ctypes.CDLL(None)
    for name in NAME_SERVICES:
        libc.dlopen(name.encode(), os.RTLD_LAZY)
    types = (ctypes.c_int, ctypes.POINTER(Library), ctypes.c_size_t, ctypes.c_void_p)
    libc.dl_iterate_phdr(ctypes.CFUNCTYPE(*types)(note), None)
    libc.getauxval.restype = ctypes.c_ulong
    loader = paths[libc.getauxval(ctypes.c_ulong(AT_BASE))]
    return loader, [path for path in list(paths.values())[1:] if "/" in path]  # first is ourselves


def main(directory: str, *names: str) -> None:
    for name in names:
        __import__(name)
    modules = module_files()
    loader, libraries = loaded_libraries()

    import py_compile
    import shutil
    from pathlib import Path

    def place(name: str) -> str:
        (path := Path(directory, name)).parent.mkdir(parents=True, exist_ok=True)
        return str(path)

    shutil.copyfile("/proc/self/exe", place("bin/interpreter"))
    # This file sets sys.path, so that the copy never looks for modules in the image.
    Path(place("bin/interpreter._pth")).write_text("../modules\n")
    Path(place("python")).write_text(SCRIPT.replace("LOADER", os.path.basename(loader)))
    for library in set(libraries) - modules.keys():
        shutil.copyfile(library, place(f"lib/{os.path.basename(library)}"))
    for file, name in modules.items():
        if name.endswith(".py"):
            py_compile.compile(file, place(f"modules/{name}c"), name, doraise=True, optimize=2)
        else:
            shutil.copyfile(file, place(f"modules/{name}"))
    for path in (Path(directory), *Path(directory).rglob("*")):
        path.chmod(0o755)
        # The copy is never made again, so a crash of the machine must not leave it half written.
        os.fsync(descriptor := os.open(path, os.O_RDONLY))
        os.close(descriptor)


if __name__ == "__main__":
    main(*sys.argv[1:])
