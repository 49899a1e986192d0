"""`python -m tests.fuzz [SECONDS]`: coverage-guided fuzzing of the parsers that we wrote."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

_PARSERS = [
    "sandline._builtin.launchers.python.call",
    "sandline._builtin.launchers.python.remote.protocol",
    "sandline._builtin.launchers.sh.markers",
    "sandline._core.target",
    "sandline_agent._show",
    "sandline_agent._trace",
    "sandline_daytona_pty._framing",
]
_FINDINGS = Path(".nox/fuzz-findings")


def main():
    with atheris.instrument_imports(include=[*_PARSERS, "tests.fuzz"]):
        from tests.fuzz.properties import PROPERTIES, WORDS

    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument(
        "seconds", nargs="?", type=int, help="for each property; without it, a short seeded run"
    )
    parser.add_argument("--only", choices=PROPERTIES)
    parser.add_argument("--replay", metavar="FILE", type=Path, help="a finding; needs --only")
    arguments = parser.parse_args()

    if not arguments.only:
        if arguments.replay:
            parser.error("--replay needs --only")
        # libFuzzer ends its process, so each property has its own.
        sys.exit(not all([_passes(name) for name in PROPERTIES]))  # noqa: C419
    check, examples = PROPERTIES[arguments.only]
    if arguments.replay:
        check(arguments.replay.read_bytes())
    else:
        _fuzz(check, examples, WORDS, arguments.seconds)


def _fuzz(check, examples, words, seconds):
    work = _FINDINGS / check.__name__
    work.mkdir(parents=True, exist_ok=True)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in words)
    (work / "words").write_text("".join(f'"{word}"\n' for word in escaped))
    seeds = [work / f"example-{number}" for number in range(len(examples))]
    for path, example in zip(seeds, examples, strict=True):
        path.write_bytes(example)
    flags = [f"-dict={work}/words", f"-artifact_prefix={work}/", "-max_len=4096", "-timeout=120"]
    flags.append(f"-seed_inputs={','.join(map(str, seeds))}")
    short = ["-seed=1", "-runs=2000"]
    flags += [f"-max_total_time={seconds}"] if seconds else short
    atheris.Setup([sys.argv[0], *flags], check)
    atheris.Fuzz()


def _passes(name):
    command = [sys.executable, "-m", "tests.fuzz", *sys.argv[1:], "--only", name]
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {"PYTHONHASHSEED": "0", "TMPDIR": scratch}
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = done.stdout.decode(errors="replace").splitlines()
    if done.returncode:
        print(f"{name}: FAILED", *(line for line in lines if not line.startswith("#")), sep="\n  ")
    else:
        print(f"{name}:", next(line for line in lines if "\tDONE" in line).expandtabs(1))
    return not done.returncode


main()
