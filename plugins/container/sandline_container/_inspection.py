"""Models of the output of `inspect`, limited to the fields that Docker and Podman share."""

from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, Field

_Words = Annotated[list[str], BeforeValidator(lambda value: value or [])]
_Object = Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})]


class Resource(BaseModel):
    """A container, a network or a volume."""

    name: Annotated[str, BeforeValidator(lambda name: name.lstrip("/"))] = Field(
        "", validation_alias=AliasChoices("Name", "name")
    )
    labels: _Object = Field(
        {}, validation_alias=AliasChoices(AliasPath("Config", "Labels"), "Labels", "labels")
    )


class Container(Resource):
    id: str = Field(validation_alias="Id")
    status: str = Field(validation_alias=AliasPath("State", "Status"))
    exit_code: int = Field(0, validation_alias=AliasPath("State", "ExitCode"))
    health: _Object = Field(
        {},
        validation_alias=AliasChoices(
            AliasPath("State", "Health"), AliasPath("State", "Healthcheck")
        ),
    )
    health_check: _Object = Field({}, validation_alias=AliasPath("Config", "Healthcheck"))
    host_config: _Object = Field({}, validation_alias="HostConfig")
    execs: _Words = Field([], validation_alias="ExecIDs")
    image: str = Field("", validation_alias="Image")
    networks: _Object = Field({}, validation_alias=AliasPath("NetworkSettings", "Networks"))

    def compose_label(self, name: str) -> str | None:
        return self.labels.get(f"com.docker.compose.{name}")

    @property
    def service(self) -> str:
        return self.compose_label("service") or ""

    def has_limit(self, name: str) -> bool:
        """Whether a limit is in effect.

        An engine drops a limit that the machine cannot enforce, with at most a warning.
        """
        keys = {"cpus": ["NanoCpus", "CpuQuota"], "memory": ["Memory"], "pids": ["PidsLimit"]}
        has_cgroup = self.host_config.get("Cgroups") != "disabled"
        return has_cgroup and any((self.host_config.get(key) or 0) > 0 for key in keys[name])

    @property
    def limits(self) -> dict[str, Any]:
        """The limits that are in effect, as a target's options."""
        config = self.host_config
        cpus = (config.get("NanoCpus") or 0) / 1e9
        cpus = cpus or (config.get("CpuQuota") or 0) / (config.get("CpuPeriod") or 100_000)
        values = {"cpus": cpus, "memory": config.get("Memory"), "pids": config.get("PidsLimit")}
        return {name: value for name, value in values.items() if self.has_limit(name)}


class Network(BaseModel):
    internal: bool = Field(False, validation_alias=AliasChoices("Internal", "internal"))


class Image(BaseModel):
    labels: _Object = Field({}, validation_alias=AliasPath("Config", "Labels"))
    id: str = Field(validation_alias="Id")
    tags: _Words = Field([], validation_alias="RepoTags")
    entrypoint: _Words = Field([], validation_alias=AliasPath("Config", "Entrypoint"))
    command: _Words = Field([], validation_alias=AliasPath("Config", "Cmd"))
    env: _Words = Field([], validation_alias=AliasPath("Config", "Env"))
