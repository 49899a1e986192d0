"""Sandline targets as Harbor environments: `--env sandline_harbor:SandlineEnvironment`."""

from sandline_harbor._environment import SandlineEnvironment

__all__ = ["SandlineEnvironment"]
