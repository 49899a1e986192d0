"""Any Sandline target as the workspace of a pydantic-ai agent."""

from sandline_pydantic_ai._capability import SandlineWorkspace

__all__ = ["SandlineWorkspace"]
