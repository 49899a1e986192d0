"""The `docker://`, `podman://` and `compose://` transports; just call `sandline.connect`."""
