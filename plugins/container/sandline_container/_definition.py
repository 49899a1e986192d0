"""Reads a project's definition through Compose, and adapts it so that sandboxes do not clash.

The project's files are on the client's machine. With `via=`, the files that the engine's host needs
are copied to a directory there, called the mirror. The mirror has the same layout as the client's
file system, so relative paths keep working.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sandline import ConnectFailed, InvalidRequest
from sandline.plugin import Mount, read_config_file
from sandline_container._lease import Lease
from sandline_container._lending import fits_beside
from sandline_container._options import ComposeOptions

Service = dict[str, Any]

# These keys make Compose read more files. We cannot tell which, so we upload the project directory.
_READS_MORE = re.compile(r"\b(env_file|extends|include|label_file)\b")
# Compose needs the host's values of these variables to find its own programs and settings.
_HOSTS_OWN = re.compile(r"HOME|PATH|DOCKER_\w+")
_LIMITS = {"cpus": "cpus", "memory": "mem_limit", "pids": "pids_limit"}


@dataclass
class Definition:
    lease: Lease
    command: list[str]
    """The command that runs Compose, with the variables that the Compose files may use."""
    directory: Path
    document: dict[str, Any]

    @classmethod
    async def read(cls, lease: Lease, compose: Sequence[str], options: ComposeOptions) -> Self:
        engine = lease.engine
        files = [_local_file(name) for name in options.file]
        directory = Path(
            os.path.abspath(os.path.expanduser(options.project_directory or files[0].parent))
        )
        if not os.path.isdir(directory):
            raise InvalidRequest(
                f"{str(directory)!r} is not a directory; correct project_directory"
            )
        self = cls(lease, [], directory, {})
        dotenv = [path for path in [directory / ".env"] if path.is_file()]
        variables = dict(options.env)
        if engine.request.via:
            text = b"\n".join(map(read_config_file, [*files, *dotenv])).decode(errors="replace")
            mentioned = set(re.findall(r"\w+", text)) & os.environ.keys()
            variables = {name: os.environ[name] for name in mentioned} | variables
            for path in [*files, *dotenv, *([directory] if _READS_MORE.search(text) else [])]:
                await self._send(path)
        env_files = [self._mirrored(path) for path in dotenv]
        if variables:  # pass them in a file, since `sudo` would drop them from the environment
            env_files.append(await lease.write_file("variables", _as_env_file(variables)))
        hidden = [word for n in variables if not _HOSTS_OWN.fullmatch(n) for word in ("-u", n)]
        self.command = [
            *("env", *hidden, *compose, f"--project-name={lease.name}"),
            *(f"--env-file={path}" for path in env_files),
        ]
        flags = [f"--file={self._mirrored(path)}" for path in files]
        flags.append(f"--project-directory={self._mirrored(directory)}")
        result = await engine.run([*self.command, *flags, "config", "--format=json"], slow=True)
        engine.require(result, compose[0], "compose", f"Compose cannot read {options.file[-1]!r}")
        if not result.stdout.startswith(b"{"):  # older versions of Compose print YAML
            raise ConnectFailed(
                "a new project needs Compose 2 or later; install it, or set the option compose"
            )
        self.document = json.loads(result.stdout.decode().replace("$$", "$"))
        return self

    @property
    def services(self) -> dict[str, Service]:
        services: dict[str, Service] = self.document.get("services") or {}
        return services

    def choose(self, name: str | None) -> str:
        """Return the name of the service that commands run in."""
        if not self.services:
            raise InvalidRequest(
                "the project has no service to start; add one, or enable its profile with "
                "env=COMPOSE_PROFILES=NAME"
            )
        chosen = name or (next(iter(self.services)) if len(self.services) == 1 else "main")
        if chosen not in self.services:
            known = ", ".join(self.services)
            problem = f"there is no service {name!r}" if name else "no service is named main"
            raise InvalidRequest(f"{problem}; set the option service to one of these: {known}")
        return chosen

    def local_path(self, path: str) -> str:
        """Convert a path in the document to the corresponding path on the client's machine."""
        return path.removeprefix(self._mirror)

    def refuse_waiting_for_exit(self, own: str) -> None:
        for name, service in self.services.items():
            condition = service.get("depends_on", {}).get(own, {}).get("condition")
            if condition == "service_completed_successfully":
                raise InvalidRequest(
                    f"the service {name!r} waits for {own!r} to exit, but the sandbox's service "
                    "keeps running; set the option service to another one"
                )

    def refuse_writable_mounts(self) -> None:
        volumes = self.document.get("volumes", {})
        for name, service in self.services.items():
            for mount in service.get("volumes", []):
                volume = volumes.get(mount.get("source"), {}) if mount["type"] == "volume" else {}
                # An external volume, or one with driver options, can be any directory on the host.
                is_hosts = mount["type"] == "bind" or volume.keys() & {"external", "driver_opts"}
                if is_hosts and (_can_remount(service) or not mount.get("read_only")):
                    raise InvalidRequest(
                        f"the service {name!r} could write to the host at {mount['target']!r}; "
                        "add :ro to that mount and drop the service's privileges, or set the "
                        "option writable_mounts"
                    )

    def make_private(self) -> None:
        """Give the project's containers, networks and volumes our labels and unique names."""
        renamed = {
            f"container:{service['container_name']}": f"service:{name}"
            for name, service in self.services.items()
            if "container_name" in service
        }
        for service in self.services.values():
            for key in service.keys() & {"ipc", "network_mode", "pid"}:
                service[key] = renamed.get(service[key], service[key])
            service["labels"] = service.get("labels", {}) | self.lease.labels
            if alias := service.pop("container_name", None):  # other services may use this name
                for name, link in service.get("networks", {}).items():
                    aliases = [*(link or {}).get("aliases", []), alias]
                    service["networks"][name] = (link or {}) | {"aliases": aliases}
        for kind in ("networks", "volumes"):
            for name, part in self.document.get(kind, {}).items():
                if not part.get("external"):
                    part["name"] = f"{self.lease.name}_{name}"
                    part["labels"] = part.get("labels", {}) | self.lease.labels

    def apply(self, service: Service, options: ComposeOptions) -> None:
        """Give a service the limits and mounts in `options`, which override the file's."""
        for name, key in _LIMITS.items():
            if value := getattr(options, name):
                service[key] = value
                if limits := _deploy_limits(service):  # Compose wants the two to agree
                    limits[name] = str(value) if name == "memory" else value
        for mount in options.mount:
            source = self.lease.host_path(mount.source)
            bind = {"type": "bind", "source": source, "target": mount.destination or source}
            others = [v for v in service.get("volumes", []) if v["target"] != bind["target"]]
            service["volumes"] = [*others, bind | {"read_only": not mount.writable}]

    async def send_mounted_files(self) -> None:
        """Upload the project's files that its services mount. Other paths refer to the host."""
        if not self.lease.engine.request.via:
            return
        volumes = [volume for each in self.services.values() for volume in each.get("volumes", [])]
        uses = [(volume, "source") for volume in volumes if volume["type"] == "bind"]
        for kind in ("configs", "secrets"):
            uses += [(p, "file") for p in self.document.get(kind, {}).values() if "file" in p]
        for part, key in uses:
            path = Path(self.local_path(part[key]))
            if part[key].startswith(self._mirror) or path.is_relative_to(self.directory):
                part[key] = self._mirrored(path)
                await self._send(path)

    @property
    def _mirror(self) -> str:
        return f"{self.lease.directory}/files" if self.lease.engine.request.via else ""

    def _mirrored(self, path: Path) -> str:
        return f"{self._mirror}{path}"

    async def _send(self, path: Path) -> None:
        if path.exists():
            await self.lease.engine.host.upload(path, self._mirrored(path))


def as_file(document: dict[str, Any]) -> str:
    """Serialize a document for Compose. Each $ is escaped, so that Compose does not expand it."""
    return json.dumps(document, ensure_ascii=False).replace("$", "$$")


def lend(service: Service, lent: Mount) -> None:
    """Mount the lent interpreter, unless the service could change it for every other sandbox."""
    volumes = service.get("volumes", [])
    if not _can_remount(service) and fits_beside(lent, (each["target"] for each in volumes)):
        bind: dict[str, Any] = {"type": "bind", "source": lent.source, "target": lent.destination}
        # An engine that cannot see our files must refuse, and not make an empty directory.
        bind |= {"read_only": True, "bind": {"create_host_path": False}}
        service["volumes"] = [*volumes, bind]


def _can_remount(service: Service) -> bool:
    added = {each.upper().removeprefix("CAP_") for each in service.get("cap_add", [])}
    return bool(service.get("privileged") or added & {"ALL", "SYS_ADMIN"})


def limits_of(service: Service) -> list[str]:
    values = {n: service.get(key) or _deploy_limits(service).get(n) for n, key in _LIMITS.items()}
    return [name for name, value in values.items() if float(value or 0) > 0]


def _deploy_limits(service: Service) -> dict[str, Any]:
    limits: dict[str, Any] = service.get("deploy", {}).get("resources", {}).get("limits", {})
    return limits


def _local_file(name: str) -> Path:
    if not os.path.isfile(path := Path(os.path.abspath(os.path.expanduser(name)))):
        raise InvalidRequest(f"there is no Compose file {name!r} on this machine; correct the path")
    return path


def _as_env_file(variables: dict[str, str]) -> str:
    escapes = {ord(character): f"\\{character}" for character in '\\"$'}
    escapes |= {ord("\n"): "\\n", ord("\r"): "\\r"}
    return "".join(f'{name}="{value.translate(escapes)}"\n' for name, value in variables.items())
