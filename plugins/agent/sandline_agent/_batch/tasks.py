"""Reads and validates the task file."""

import difflib
import json
import logging
import posixpath
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, JsonValue, ValidationError

from sandline import InvalidRequest
from sandline.plugin import Options, Target
from sandline_agent._batch.targets import locate_paths, paths_in, with_paths
from sandline_agent._jsonl import numbered_lines

_log = logging.getLogger("sandline")

_PROBLEMS_SHOWN = 20
_PROBLEMS_COUNTED = 1000
_LONGEST_COMMAND = 20_000
_DEEPEST_METADATA = 100
_FILES = 'an object that maps sandbox paths to local paths or to {"text": "..."}'
_OTHER_NAMES = {"task_id": "id", "instruction": "prompt", "task": "prompt", "sandbox": "target"}


class Text(Options):
    text: str


Files = dict[str, str | Text]


class Task(Options):
    """One line of the task file. In errors, each description completes "FIELD must be ..."."""

    model_config = ConfigDict(strict=True)

    id: str = Field(pattern=r"\S", description="a whole number, or text that is not blank")
    prompt: str = Field(pattern=r"\S", description="text that is not blank")
    target: str = Field(description='a target such as "namespace:", or come from --on')
    in_place: bool | None = Field(None, description="true or false")
    files: Files = Field({}, description=_FILES)
    setup: str | None = Field(None, pattern=r"\S", description="a shell command, as one string")
    setup_timeout: float = Field(600, gt=0, description="a positive number of seconds")
    check: str | None = Field(None, pattern=r"\S", description="a shell command, as one string")
    check_files: Files = Field({}, description=_FILES)
    check_timeout: float = Field(600, gt=0, description="a positive number of seconds")
    score_from: Literal["status", "stdout"] = Field("status", description='"status" or "stdout"')
    keep_processes: bool = Field(False, description="true or false")
    metadata: dict[str, JsonValue] = Field({}, description="an object")

    @property
    def sources(self) -> list[str]:
        """The local files and directories that the task needs."""
        given = (*self.files.values(), *self.check_files.values(), *paths_in(self.target, "build"))
        return [source for source in given if isinstance(source, str)]

    def with_sources(self, moved: dict[str, str]) -> "Task":
        def move(files: Files) -> Files:
            return {to: moved[s] if isinstance(s, str) else s for to, s in files.items()}

        files = {"files": move(self.files), "check_files": move(self.check_files)}
        target = with_paths(self.target, "build", moved.__getitem__)
        return self.model_copy(update=files | {"target": target})


def read_tasks(path: Path, default_target: str | None) -> list[Task]:
    """Validate the whole file, and return its tasks with their local paths made absolute."""
    tasks: list[Task] = []
    lines_of: dict[str, int] = {}
    problems = []
    for number, line in _lines(path):
        if not line.strip():
            continue
        try:
            task = _task(_fields(line), default_target)
            if (first := lines_of.setdefault(task.id, number)) != number:
                raise ValueError(f"line {first} has the id {task.id!r:.100} too; change one")
            task = task.model_copy(update={"target": locate_paths(task.target, path.parent)})
            tasks.append(task.with_sources({s: _locate(s, path.parent) for s in task.sources}))
        except ValueError as problem:
            problems.append(f"{path}: line {number}: {problem}")
            if line.strip() in ("[", "{"):
                break  # this is multi-line JSON, so later lines would repeat the same error
            if len(problems) == _PROBLEMS_COUNTED:
                break
    if len(problems) > 1:
        for shown in problems[:_PROBLEMS_SHOWN]:
            _log.warning("%s", shown)
        more = " or more" if len(problems) == _PROBLEMS_COUNTED else ""
        raise InvalidRequest(f"{path}: {len(problems):,}{more} lines are wrong, so nothing ran")
    if problems or not tasks:
        empty = f'{path} has no tasks; write a line such as {{"id": "a", "prompt": "..."}}'
        raise InvalidRequest(problems[0] if problems else empty)
    return tasks


def resolve_in_place(tasks: list[Task], default_target: str | None) -> list[Task]:
    """Default `in_place` to true if no other task, and not `--on`, has the same target."""
    users = Counter([default_target, *(task.target for task in tasks)])
    return [
        task.model_copy(update={"in_place": users[task.target] == 1})
        if task.in_place is None
        else task
        for task in tasks
    ]


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in numbered_lines(path, newline=None):
        try:
            text = line.decode()
        except UnicodeDecodeError:
            raise InvalidRequest(
                f"{path}: line {number} is not UTF-8; save the file as UTF-8"
            ) from None
        # Any line may start with a BOM if the file was concatenated from several.
        yield number, text.lstrip("\ufeff").removesuffix("\n")


def _fields(line: str) -> dict[str, Any]:
    one_a_line = "write one JSON object on each line, with no array around them"
    try:
        fields = json.loads(line, object_pairs_hook=_without_repeats)
        json.dumps(fields, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ValueError(f"column {error.colno}: {error.msg}; {one_a_line}") from None
    except UnicodeEncodeError:
        raise ValueError("a string holds half of a surrogate pair; fix its \\u escape") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply; flatten it") from None
    if not isinstance(fields, dict):
        raise ValueError(f"the line is not a JSON object; {one_a_line}")
    return {name: value for name, value in fields.items() if value is not None}


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name!r:.100} is given twice; remove one")
    return fields


def _task(fields: dict[str, Any], default_target: str | None) -> Task:
    for name in fields:
        if name not in Task.model_fields:
            close = difflib.get_close_matches(name.lower(), Task.model_fields, n=1)
            meant = _OTHER_NAMES.get(name.lower(), close and close[0])
            advice = f"did you mean {meant!r}?" if meant else 'put custom fields under "metadata"'
            raise ValueError(f"there is no field {name!r:.100}; {advice}")
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    try:
        task = Task.model_validate({"target": default_target} | fields)
        json.dumps([task.metadata, task.setup_timeout, task.check_timeout], allow_nan=False)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        fault = "must be" if name in fields else "is missing; it must be"
        raise ValueError(f'"{name}" {fault} {Task.model_fields[name].description}') from None
    except ValueError:
        raise ValueError("JSON does not allow NaN or infinity; use a finite number") from None

    if _depth(task.metadata) > _DEEPEST_METADATA:
        raise ValueError(f'"metadata" is nested over {_DEEPEST_METADATA} deep; flatten it')
    Target.parse(task.target)
    if not task.check and (unused := fields.keys() & {"check_files", "score_from"}):
        raise ValueError(f'"{min(unused)}" needs a "check"; add one')
    for name, command in {"setup": task.setup or "", "check": task.check or ""}.items():
        if "\0" in command or len(command.encode()) > _LONGEST_COMMAND:
            raise ValueError(
                f'"{name}" contains a NUL or exceeds {_LONGEST_COMMAND:,} bytes; use a script'
            )
    for destination, source in task.files.items():
        _check_destination(destination, allow_task_directory=isinstance(source, str))
    for destination in task.check_files:
        _check_destination(destination, allow_task_directory=False)
    return task


def _depth(value: object) -> int:
    inner = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, inner), default=0) if isinstance(inner, list) else 0


def _check_destination(path: str, allow_task_directory: bool) -> None:
    outside = path.startswith(("/", "~/")) or ".." in path.split("/")
    if (
        not path
        or "\0" in path
        or outside
        or (posixpath.normpath(path) == "." and not allow_task_directory)
    ):
        raise ValueError(
            f"{path!r:.100} is not inside the task's directory; write a path such as 'src/a'"
        )


def _locate(source: str, base: Path) -> str:
    path = base / source
    try:
        found = source and (path.is_file() or path.is_dir())
    except OSError:  # for example, the name is too long
        found = False
    if not found:
        raise ValueError(
            f"there is no file or directory {source!r:.100}; paths are relative to the task "
            'file, and inline contents are written as {"text": "..."}'
        )
    return str(path.resolve())
