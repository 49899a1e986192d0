"""The `docker:`, `podman:` and `compose:` transports. To use them, call `sandline.connect`."""

from sandline_container._services import Services

__all__ = ["Services"]
