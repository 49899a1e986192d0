"""Sending a new shell its script."""

from sandline._builtin.scripts import quote, script
from sandline._core.validation import encode

# Scripts travel on stdin, where `ps` does not show them and `pkill -f` cannot match them.
# The third character of a fresh shell's IFS is a newline.
_BOOTSTRAP = 'sl_nl=${IFS#??}; IFS= read -r sl_line && eval "$sl_line"'


def shell_argv(tag: str, role: str) -> tuple[str, ...]:
    return ("env", f"{tag}={role}", "sh", "-c", _BOOTSTRAP)


def line(*words: str) -> bytes:
    """Quote `words` as one shell command on one line."""
    return encode(" ".join(map(quote, words)).replace("\n", "'\"$sl_nl\"'") + "\n")


def first_line(*scripts: str, **variables: object) -> bytes:
    assignments = "".join(f"{name}={quote(str(value))}\n" for name, value in variables.items())
    return line("eval", assignments + script(*(f"launchers/sh/{name}" for name in scripts)))
