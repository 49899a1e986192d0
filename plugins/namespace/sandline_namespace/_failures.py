"""Turns the output of a failed start into an error that says how to fix it."""

import re

from sandline import ConnectFailed
from sandline_namespace._options import NamespaceOptions

_REMEDIES = {
    r"Unknown option --overlay": (
        "the option root needs bubblewrap 0.11 or later, as do snapshots; upgrade it"
    ),
    r"Unknown option": "it needs bubblewrap 0.8 or later; upgrade it",
    r"(?i)creat\w+ (a )?new namespace|uid map|RTM_NEWADDR|setuid mode": (
        "user namespaces are not available here; allow them (see the sysctls "
        "user.max_user_namespaces, kernel.unprivileged_userns_clone and "
        "kernel.apparmor_restrict_unprivileged_userns, or this container's seccomp profile)"
    ),
    r"mount proc": "parts of /proc are masked here, as in most containers; unmask them",
    r"SECCOMP": "the kernel refused the seccomp filter; it must be a compiled BPF program",
    r"execvp sh": "its root has no sh that runs; add one with its libraries, or a static BusyBox",
    r"Read-only file system": "a mount point is missing in a read-only directory; choose another",
    r"python3.*not found": "the sandbox given as via needs python3; install it there",
}


def explain(stderr: str, status: int, options: NamespaceOptions) -> ConnectFailed:
    stderr = stderr.strip()[-400:]
    remedy = next((text for pattern, text in _REMEDIES.items() if re.search(pattern, stderr)), None)
    if remedy:
        reason = f"{remedy}; the output was {stderr!r}"
    elif stderr:
        reason = stderr if stderr.isprintable() else repr(stderr)
    else:
        hint = "; check that the seccomp filter lets a shell run" if options.seccomp else ""
        reason = f"bubblewrap exited with {status}{hint}"
    return ConnectFailed(f"cannot create the namespace: {reason}")
