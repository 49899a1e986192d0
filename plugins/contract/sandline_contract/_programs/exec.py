"""Lets `sandline certify` break the link of `exec:`. The kernel cannot, as it imports no plugin."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from sandline.plugin import CommandLine, LauncherOptions, Target
from sandline_contract._programs.link import program_link
from sandline_contract._subject import Subject


class _Options(LauncherOptions):
    command: CommandLine


@contextmanager
def breakable(subject: Subject) -> Iterator[Subject]:
    if subject.via:
        yield subject  # the prefix runs in another sandbox, where the relay is not
        return
    given = Target.parse(subject.target)[1] | dict(subject.options)
    prefix = _Options.model_validate({"command": given["command"]}).command
    # Nothing is killed, because a prefix such as `env` becomes the far side's own process.
    with program_link() as (relay, link):
        options = {**subject.options, "command": [*relay, *prefix]}
        yield dataclasses.replace(subject, options=options, link=link)
