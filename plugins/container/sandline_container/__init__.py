"""The `docker:`, `podman:` and `compose:` transports. To use them, call `sandline.connect`."""

from sandline_container._project import Services

__all__ = ["Services"]
