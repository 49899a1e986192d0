"""What the client tells the launcher with each connection. This module is only for type checks."""

from __future__ import annotations

from typing import TypedDict


class Settings(TypedDict):
    tag: bytes
    limit_tag: int
    nonce: bytes
    attempt: int
    """Rises with each connection, so that one that arrives late cannot displace a newer one."""
    resumes: int
    """If the connection carries on a session, the attempt that began that session. Otherwise 0."""
    directory: bytes
    is_first: bool
    """Whether the client has never reached a launcher. Only then must the directory exist."""
    keepalive: float
    lease: float
    """0 if the client can never reconnect."""
    resume: float
    """How long the session waits for a client whose connection has broken."""
    keep_background: bool
    message_limit: int
    has_private_root: bool
    is_disposable: bool
    is_other_user: bool
    transport_has_users: bool
    known_processes: list[bytes]
    """Each as pid:start. These are killed if the launcher that started them is gone."""
    interrupted: list[int]
    """The commands that were running when the last session ended."""

    # The sandbox fills these in.
    environment: dict[bytes, bytes]
    directory_descriptor: int
