"""Works out which files a .dockerignore excludes. If the engines disagree, the file is kept."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from sandline.plugin import read_config_file

_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_PARTIAL_DOUBLE_STAR = re.compile(r"[^/]\*\*|\*\*[^/]")


@dataclass(frozen=True, eq=False)
class Rule:
    pattern: re.Pattern[str]
    includes: bool
    """Whether the rule starts with `!`, and so keeps the files that it matches."""


def read_rules(path: Path) -> list[Rule]:
    lines = read_config_file(path).decode("utf-8-sig", "surrogateescape").split("\n")
    rules = []
    for line in (line.strip() for line in lines if line.strip() and not line.startswith("#")):
        glob = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
        includes = line.startswith("!")
        if includes or not _PARTIAL_DOUBLE_STAR.search(glob):
            try:
                rules.append(Rule(_compile(glob), includes))
            except re.error:
                return []  # the engine will report the invalid pattern
    return rules


def apply_rules(rules: list[Rule], name: str, inherited: set[Rule]) -> tuple[bool, set[Rule]]:
    """Return whether `name` is kept, and the rules that the files below it inherit."""
    wanted, matched = True, set()
    for rule in rules:
        # Docker skips an exclusion rule for a path that is already excluded, so the files below
        # that path do not inherit the rule.
        if rule in inherited or ((wanted or rule.includes) and rule.pattern.fullmatch(name)):
            wanted = rule.includes
            matched.add(rule)
    return wanted, matched


def _compile(glob: str) -> re.Pattern[str]:
    """Unlike in .gitignore, a pattern always starts at the top of the context."""

    def translate(token: re.Match[str]) -> str:
        if token[0].startswith("[") and len(token[0]) > 1:
            return token[0]
        return _WILDCARDS.get(token[0]) or re.escape(token[0][-1])

    return re.compile(re.sub(r"\*\*/?|\[[^]]+]|\\.|.", translate, glob), re.DOTALL)
