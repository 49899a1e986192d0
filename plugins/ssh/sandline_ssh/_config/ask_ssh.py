"""Has the system's `ssh` resolve the config, with `ssh -G`."""

import codecs
import functools
import os
import pwd
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandline import ConnectFailed
from sandline.plugin import read_config_file
from sandline_ssh._config.settings import Address, Settings, canonical, unreadable
from sandline_ssh._options import SshOptions

# These have had their whole effect once ssh has printed the host's name.
_APPLIED = ("host", "canonical", "tag")


def ask_ssh(ssh: str, address: Address, options: SshOptions) -> Settings:
    with config_arguments(options) as config:
        try:
            values = _run(ssh, [*config, *address.arguments()], options.connect_timeout)
        except subprocess.TimeoutExpired:
            raise ConnectFailed(
                "ssh did not read its config in time; check the config's `Match exec` commands, "
                "or raise connect_timeout"
            ) from None
        except ValueError as error:
            said = str(error).replace(config[1], str(_file(options))) if config else str(error)
            said = said.replace(r"\357\273\277", "(a byte order mark)")
            raise unreadable(said.replace("jumphost loop", "ProxyJump forms a loop")) from None
    defaults = _defaults(ssh)
    changed = {
        keyword: keyword
        for keyword in values
        if values[keyword] != defaults.get(keyword)
        and not (keyword in _APPLIED or keyword.startswith("canonical"))
    }
    for keyword in ("userknownhostsfile", "globalknownhostsfile"):
        # ssh prints several paths on one line, without quotes.
        paths = re.split(" (?=[/~])", values.get(keyword, ["none"])[0])
        values[keyword] = list(map(_under_our_home, paths))
    return Settings(address, values, changed)


@contextmanager
def config_arguments(options: SshOptions) -> Iterator[list[str]]:
    """Yield the arguments that make ssh read the config that we mean.

    ssh is given a copy if it would look in another home directory, or trip on a byte order mark.
    """
    try:
        text = read_config_file(_file(options))
    except OSError as error:
        if options.config:
            raise unreadable(error) from error
        text = b""
    if not text.startswith(codecs.BOM_UTF8) and (options.config or not has_another_home()):
        yield ["-F", str(_file(options))] if options.config else []
        return
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(text.removeprefix(codecs.BOM_UTF8))
        copy.write(b"" if options.config else b"\nMatch all\nInclude /etc/ssh/ssh_config\n")
        copy.flush()
        yield ["-F", copy.name]


def has_another_home() -> bool:
    """ssh takes the home directory from the account, but we follow $HOME as most programs do."""
    return _account_home() != Path.home()


def _account_home() -> Path:
    return Path(pwd.getpwuid(os.getuid()).pw_dir)


def _under_our_home(path: str) -> str:
    """Undo ssh's expansion of `~`."""
    with suppress(ValueError):
        rest = Path(path).relative_to(_account_home())
        if rest.is_relative_to(".ssh") or os.path.exists(Path.home() / rest):
            return str(Path.home() / rest)
    return path


def _file(options: SshOptions) -> Path:
    return (options.config or Path("~/.ssh/config")).expanduser().absolute()


@functools.cache
def _defaults(ssh: str) -> dict[str, list[str]]:
    return _run(ssh, ["-F", os.devnull, "host"], None)


def _run(ssh: str, arguments: list[str], timeout: float | None) -> dict[str, list[str]]:
    # A `Match exec` command can leave a daemon that would hold a pipe open.
    with tempfile.TemporaryFile() as stderr:
        result = subprocess.run(
            [ssh, "-G", "-T", "-oRemoteCommand=none", *arguments, "sh"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            timeout=timeout,
        )
        if result.returncode:
            stderr.seek(0)
            raise ValueError(" ".join(stderr.read(400).decode(errors="replace").split()))
    values: dict[str, list[str]] = {}
    for line in os.fsdecode(result.stdout).split("\n")[:-1]:
        keyword, _, value = line.partition(" ")
        values.setdefault(canonical(keyword), []).append(value)
    return values
