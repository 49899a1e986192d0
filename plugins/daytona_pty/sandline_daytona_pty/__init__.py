"""The `daytona://` and `pty:` transports. They are found by entry point; call `sandline.connect`.

_handoff    from a login shell's prompt to a terminal that is known to be exact
_framing    streams, credit and sequence numbers, without I/O; framer.sh is its far end
_shell      those two over any terminal, as the launcher's `Shell`
_local      terminals from ptyprocess
_daytona    terminals from Daytona, through _v2 or _v0
_v2_client  finding, creating and deleting sandboxes; _v0_client is its twin
_v2_images  the registered image for a reference or a context
_building   one pull or build for all who want it, with its deadline and progress
_context    a build's directory, and the hash of its content
"""
