"""Runs a task that was written for Inspect's `docker` sandbox, and behaves as that one does."""

import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from inspect_ai.util import ComposeConfig, is_dockerfile

import sandline
from sandline import InvalidRequest, Sandbox, SandlineError
from sandline.plugin import Target, read_config_file

RESUME_SECONDS = 300

_DEFAULT_IMAGE = "python:3.12-bookworm"
_KEEP_ALIVE = {"entrypoint": True, "command": ("tail", "-f", "/dev/null")}
_MOUNT_ADVICE = (
    "the option writable_mounts",
    "unsafe_allow_writable_host_mounts: true under the file's x-inspect_docker_sandbox",
)
_SERVICE_ADVICE = ("set the option service to one of these", "add x-default: true to one of these")


class _Loader(yaml.SafeLoader):
    """A YAML loader that skips values with Compose's own tags, such as !override."""


_Loader.add_multi_constructor("!", lambda *_: None)


def is_engine(target: str) -> bool:
    """Whether `target` names only a container engine, without a container or an image."""
    place, query = Target.parse(target)
    names_one = place.host or query.keys() & {"image", "build"}
    return place.scheme in ("docker", "podman") and not names_one


@dataclass(frozen=True, repr=False)
class Containers:
    engine: str
    via: str | None
    definition: Path | ComposeConfig | None
    """A Dockerfile, a Compose file or its contents, or None for Inspect's default image."""

    @property
    def is_project(self) -> bool:
        return self.definition is not None and not is_dockerfile(self._file_name)

    def default_service(self) -> str:
        services = (self._document().get("services") or {}) if self.is_project else {}
        marked = [name for name, each in services.items() if (each or {}).get("x-default")]
        return str(marked[-1]) if marked else "default"

    @asynccontextmanager
    async def open(self, metadata: Mapping[str, object], run: str | None) -> AsyncIterator[Sandbox]:
        """Open a sample's sandbox.

        All samples with the same `run` share their images, even if the task's files change during
        the run.
        """
        place, given = Target.parse(self.engine)
        with tempfile.TemporaryDirectory(prefix="sandline-") as scratch:
            if self.is_project:
                scheme, options = "compose", self._project(metadata, Path(scratch))
                options |= {"engine": "podman"} if place.scheme == "podman" else {}
            else:
                scheme, options = place.scheme, self._container()
                given.pop("compose", None)  # names a program that this task does not need
            options |= {"build_scope": run} | given
            try:
                async with sandline.connect(
                    f"{scheme}:",
                    directory=place.path,
                    via=self.via,
                    options=options,
                    prefer_resume=RESUME_SECONDS,
                ) as box:
                    yield box
            except InvalidRequest as error:
                message = str(error).replace(*_MOUNT_ADVICE).replace(*_SERVICE_ADVICE)
                raise InvalidRequest(message) from None

    @asynccontextmanager
    async def attach(self, target: str) -> AsyncIterator[Sandbox]:
        """Connect to another service of the project.

        Errors on closing are ignored, because the service is removed with the project anyway.
        """
        async with AsyncExitStack() as stack:
            yield await stack.enter_async_context(
                sandline.connect(
                    target, via=self.via, keep_background=True, prefer_resume=RESUME_SECONDS
                )
            )
            with suppress(SandlineError):
                await stack.aclose()

    def _container(self) -> dict[str, Any]:
        if isinstance(path := self.definition, Path):
            return {"build": path.parent, "dockerfile": path.name} | _KEEP_ALIVE
        return {"image": _DEFAULT_IMAGE} | _KEEP_ALIVE

    def _project(self, metadata: Mapping[str, object], scratch: Path) -> dict[str, Any]:
        settings = self._document().get("x-inspect_docker_sandbox")
        unsafe = isinstance(settings, dict) and settings.get("unsafe_allow_writable_host_mounts")
        options = {"service": self.default_service(), "writable_mounts": unsafe is True}
        if not isinstance(file := self.definition, Path):
            (file := scratch / "compose.yaml").write_text(yaml.dump(self._document()))
            return options | {"file": file, "project_directory": os.getcwd()}
        variables = {
            f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": value
            for key, value in metadata.items()
        }
        text = read_config_file(file).decode(errors="replace")
        env = {name: str(value) for name, value in variables.items() if name in text}
        return options | {"file": file, "env": env}

    @property
    def _file_name(self) -> str:
        return self.definition.name if isinstance(self.definition, Path) else ""

    def _document(self) -> dict[str, Any]:
        if isinstance(self.definition, ComposeConfig):
            return self.definition.model_dump(mode="json", by_alias=True, exclude_none=True)
        try:
            parts = list(yaml.load_all(read_config_file(str(self.definition)), _Loader))
        except yaml.YAMLError as error:
            reason = " ".join(str(error).split())
            raise InvalidRequest(f"{self._file_name!r} is not valid YAML: {reason!r}") from None
        return next((part for part in parts if isinstance(part, dict)), {})
