"""Any Sandline target as a sandbox backend for deepagents."""

from sandline_deepagents._backend import SandlineBackend

__all__ = ["SandlineBackend"]
