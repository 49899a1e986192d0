"""The `daytona://` and `pty:` transports. They are found by entry point; call `sandline.connect`.

_handoff    from a login shell's prompt to a terminal that is known to be exact
_framing    streams, credit and sequence numbers, without I/O; framer.sh is its far end
_shell      those two over any terminal, as the launcher's `Shell`
_local      terminals from ptyprocess
_daytona    terminals from Daytona, through _v2 or _v0
"""
