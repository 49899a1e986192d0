"""Building an image, unless the engine has one that was built from the same content."""

import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from sandline import ConnectFailed, InvalidRequest
from sandline.plugin import read_config_file
from sandline_container._context import Context
from sandline_container._dockerfile import Inputs
from sandline_container._images import digest_of, find, once, run_shown
from sandline_container._inspection import Image
from sandline_container._lease import Lease

REPOSITORY = "localhost/sandline-build"
_PROCESS = secrets.token_hex()
# Maps each supported key of a Compose service's `build` to the engine's command-line flag.
_FLAGS = {
    "args": "build-arg",
    "cache_from": "cache-from",
    "extra_hosts": "add-host",
    "labels": "label",
    "network": "network",
    "no_cache": "no-cache",
    "platforms": "platform",
    "pull": "pull",
    "shm_size": "shm-size",
    "ssh": "ssh",
    "tags": "tag",
    "target": "target",
}


@dataclass(frozen=True)
class Build:
    title: str
    """What to call this build in messages."""
    context: Context | str
    """A directory, or a URL."""
    flags: Sequence[str] = ()
    named_contexts: Mapping[str, Context | str] = field(default_factory=dict)
    inline: str | None = None
    """The Dockerfile's text, if it is given inline instead of in a file."""
    secret_flags: Sequence[str] = ()
    """Flags for build secrets, which are read on the host. The cache key leaves them out."""
    always_run: bool = False
    """Whether to skip the cache, because a context is remote or the service asks for that."""

    @classmethod
    def of_service(
        cls, name: str, document: dict[str, Any], local_path: Callable[[str], str]
    ) -> Self:
        """Read the `build` section of a Compose service."""
        service = document["services"][name]
        keys = {key: value for key, value in service["build"].items() if not key.startswith("x-")}

        def context_at(path: str, dockerfile: str | None = None) -> Context | str:
            return Context.of(local_path(path), dockerfile) if os.path.isabs(path) else path

        inline, dockerfile = keys.pop("dockerfile_inline", None), keys.pop("dockerfile", None)
        context = context_at(keys.pop("context"), None if inline else dockerfile)
        named = {key: context_at(path) for key, path in keys.pop("additional_contexts", {}).items()}
        secret_flags = []
        for use in keys.pop("secrets", []):
            secret = document["secrets"][use["source"]]
            source = f"src={secret['file']}" if "file" in secret else f"env={secret['environment']}"
            secret_flags.append(f"--secret=id={use.get('target', use['source'])},{source}")
        if unknown := keys.keys() - _FLAGS.keys():
            raise InvalidRequest(
                f"the service {name!r} has build.{min(unknown)}, which is not supported; build "
                "its image yourself, and name that in the file"
            )
        if "platform" in service:
            keys["platforms"] = [service["platform"]]
        flags = [flag for key, value in keys.items() for flag in as_flags(_FLAGS[key], value)]
        flags += [f"--file={dockerfile}"] if isinstance(context, str) and dockerfile else []
        is_remote = any(isinstance(each, str) for each in [context, *named.values()])
        wants_fresh = keys.get("no_cache") or keys.get("pull")
        always_run = bool(is_remote or wants_fresh or service.get("pull_policy") == "build")
        return cls(f"the service {name!r}", context, flags, named, inline, secret_flags, always_run)

    async def digest(self, scope: str | None) -> str:
        parts = {"": self.context, **self.named_contexts}
        digests = {n: c if isinstance(c, str) else await c.digest(scope) for n, c in parts.items()}
        return digest_of([digests, self.flags, self.inline])

    def inputs(self) -> Inputs:
        file = self.context.dockerfile if isinstance(self.context, Context) else None
        text = read_config_file(file).decode("utf-8-sig", "replace") if file else self.inline
        return Inputs.of(text or "")

    async def run(self, lease: Lease, tag: str) -> None:
        async def on_host(context: Context | str) -> tuple[str, str | None]:
            return (context, None) if isinstance(context, str) else await context.on_host(lease)

        engine = lease.engine
        directory, dockerfile = await on_host(self.context)
        if self.inline:
            dockerfile = await lease.write_file(f"{secrets.token_hex(4)}.Dockerfile", self.inline)
        named = {name: (await on_host(each))[0] for name, each in self.named_contexts.items()}
        argv = [
            *(*engine.command, "build", "--force-rm", f"--tag={tag}"),
            *(*as_flags("file", dockerfile), *as_flags("build-context", named)),
            # Podman's default image format cannot store SHELL and HEALTHCHECK.
            *(["--format=docker"] if engine.brand == "podman" else []),
            *(*self.flags, *self.secret_flags, directory),
        ]
        await run_shown(lease, argv, f"building {self.title}")


def as_flags(flag: str, value: object) -> list[str]:
    """Format `value` as a command-line flag. A list or a dict gives one flag for each item."""
    if isinstance(value, dict):
        value = [f"{name}={text}" for name, text in value.items() if text is not None]
    items = value if isinstance(value, list) else [value] if value else []
    if flag == "add-host":  # Compose writes NAME=ADDRESS, but older engines need NAME:ADDRESS
        items = [str(item).replace("=", ":", 1) for item in items]
    return [f"--{flag}" if item is True else f"--{flag}={item}" for item in items]


async def get_built(lease: Lease, build: Build) -> tuple[str, Image]:
    """Return the tag and the image for `build`, running the build unless a cached image will do.

    Clients find a cached image by its shared tag, which is a hash of the build's content. If the
    context changed during the build, the image might not match that hash. So the image is built
    under a private tag, and gets the shared tag only if the context is still the same afterwards.
    """
    engine, options = lease.engine, lease.engine.options
    inputs = build.inputs()
    use_cache = inputs.is_complete and not (build.always_run or options.rebuild)
    content = await build.digest(options.build_scope)
    had_turn = False

    async def tags() -> list[str]:
        """Compute the private tag and the shared tag, and protect both from pruning.

        The hash includes the ids of the base images, because a name can move to a newer image.
        """
        bases = [await find(engine, name, strict=False) for name in inputs.images]
        shared = digest_of([content, [base and base.id for base in bases]])
        private = digest_of([shared, _PROCESS, options.build_scope or lease.name])
        both = [f"{REPOSITORY}:{private}", f"{REPOSITORY}:{shared}"]
        await lease.reserve_images(both)
        return both

    async def look_up(names: list[str]) -> tuple[str, Image] | None:
        images = await engine.describe("image", Image, *names)
        return next(((tag, image) for tag in names for image in images if tag in image.tags), None)

    async def make() -> None:
        nonlocal had_turn
        had_turn = True
        before = await tags()
        if await look_up(before if use_cache else before[:1]):
            return
        await build.run(lease, before[0])
        private, shared = await tags()  # the build may have pulled a base image
        final = shared if await build.digest(None) == content else private
        if final != before[0]:
            await engine.call("tag", before[0], final, problem="cannot tag the image", slow=True)
            await engine.run([*engine.command, "rmi", before[0]], slow=True)

    found = await look_up(await tags()) if use_cache else None
    while not found:
        await once(lease, content, f"building {build.title}", make)
        if not (found := await look_up(await tags())):
            if had_turn:
                raise ConnectFailed(f"{build.title} was built, but the engine lacks the image")
            # Another client ran the build, and the context changed in the meantime.
            content = await build.digest(options.build_scope)
    return found
