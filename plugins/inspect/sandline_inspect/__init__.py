"""Any Sandline target as an Inspect sandbox: `sandbox=("sandline", TARGET)`."""

from sandline_inspect._config import SandlineConfig
from sandline_inspect._environment import SandlineEnvironment

__all__ = ["SandlineConfig", "SandlineEnvironment"]
