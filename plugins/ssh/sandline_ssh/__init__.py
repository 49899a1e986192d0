"""SSH for Sandline: `serve` offers any sandbox to SSH clients.

To use the `ssh://` transport, call `sandline.connect`. Sandline finds it by its entry point.
"""

import importlib
import warnings
from typing import TYPE_CHECKING

# Importing asyncssh can warn about old algorithms that it still offers. On the command line, that
# warning would be mixed into a command's stderr.
warnings.filterwarnings("ignore", category=UserWarning, module=r"asyncssh\.crypto\.")

__all__ = ["Server", "serve"]

if TYPE_CHECKING:
    from sandline_ssh._serve.server import Server, serve
else:

    def __getattr__(name: str) -> object:
        # Imported on first use: asyncssh is slow to import, and `sandline --help` loads this
        # package.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("sandline_ssh._serve.server"), name)
