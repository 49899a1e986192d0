"""Lets `sandline certify` break the link to a container, which is the engine's `exec` command."""

import dataclasses
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from sandline.plugin import Target
from sandline_container._options import EngineOptions
from sandline_contract import Subject, program_link  # only certify imports this module

# The engine's other commands, which make and remove the container, are not part of the link.
_WRAPPER = 'case " $* " in *" exec --interactive "*) exec {relay} "$@"; esac; exec "$@"'


@contextmanager
def breakable(subject: Subject) -> Iterator[Subject]:
    if subject.via:
        yield subject  # the engine runs in another sandbox, where the relay is not
        return
    target, query = Target.parse(subject.target)
    given, options = query | dict(subject.options), dict(subject.options)
    engine = EngineOptions.model_validate({"engine": given.get("engine")}).engine
    program, *flags = engine or ["podman" if target.scheme == "podman" else "docker"]
    if "/" in program:  # containers are started from another directory
        program = os.path.abspath(program)
    if target.scheme == "compose" and not (engine or given.get("compose")) and _needs_separate():
        options["compose"] = "docker-compose"  # which is not looked for once `engine` is set
    with program_link(kill=True) as (relay, link):
        wrapper = _WRAPPER.format(relay=shlex.join(relay))
        options["engine"] = ["sh", "-c", wrapper, "sh", program, *flags]
        yield dataclasses.replace(subject, options=options, link=link)


def _needs_separate() -> bool:
    if not (shutil.which("docker") and shutil.which("docker-compose")):
        return False
    return subprocess.run(["docker", "compose", "version"], capture_output=True).returncode != 0
