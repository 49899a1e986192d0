"""Digests that show whether a task or the batch's settings changed after a row was written.

Rows store their digests, so adding a setting must not change existing digests. Settings that are
None are left out of the digest, which means that a new setting must default to None.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from sandline import InvalidRequest
from sandline.plugin import Secrets, Target
from sandline_agent._batch.settings import Settings
from sandline_agent._batch.targets import with_paths
from sandline_agent._batch.tasks import Task

# Credentials, timeouts and retries do not affect a result, and users change them before a rerun.
_IGNORED_OPTIONS = {
    *("api_key", "api_key_env", "password", "passphrase", "identity", "known_hosts"),
    "extra_headers",
    *("retries", "max_retry_delay", "timeout", "connect_timeout", "keepalive", "lease"),
    *("build_timeout", "start_timeout", "resume"),
}


def task_digests(tasks: Iterable[Task], output: Path) -> dict[str, str]:
    """Digest each task. Local files are hashed by content, not by path, so they can be moved."""
    contents: dict[str, str] = {}
    digests = {}
    for task in tasks:
        for source in set(task.sources) - contents.keys():
            if output.resolve().is_relative_to(source):
                raise InvalidRequest(
                    f"the task {task.id!r:.100} would be given the results, which are inside "
                    f"{source}; choose another --output"
                )
            contents[source] = _content_digest(Path(source))
        fields = task.with_sources(contents).model_dump(exclude_defaults=True)
        target = with_paths(fields["target"], "file", lambda path: _content_digest(Path(path)))
        digests[task.id] = _digest(fields | {"target": _target_fields(target)})
    return digests


def settings_digest(settings: Settings, endpoint: str | None) -> str:
    named = {"model": settings.model, "responder": settings.responder}
    # These two decide which attempts are made and scored, and not how any of them runs.
    ignored = {"attempts", "model_errors"}
    # Rows that were stored before a setting existed ran with its default.
    ignored |= {"session", "images"} - settings.model_dump(exclude_defaults=True).keys()
    fields = settings.model_dump(exclude_none=True, exclude=ignored)
    fields |= {role: _model(name) for role, name in named.items() if name}
    fields["env"] = {n: Secrets.is_secret_name(n) or value for n, value in settings.env.items()}
    return _digest(
        fields | {"via": settings.via and _target_fields(settings.via), "endpoint": endpoint}
    )


def _model(model: str) -> object:
    name, _, query = model.strip().partition("?")
    return name, _target_fields(f"model?{query}")


def _target_fields(target: str) -> object:
    place, options = Target.parse(target)
    kept = {name: value for name, value in options.items() if name not in _IGNORED_OPTIONS}
    return place.model_dump(exclude_none=True), kept


def _content_digest(path: Path) -> str:
    if path.is_symlink():
        return _digest(os.readlink(path))
    if path.is_dir():
        return _digest({child.name: _content_digest(child) for child in path.iterdir()})
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    return _digest([content, bool(path.stat().st_mode & 0o100)])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
