"""The `daytona://` and `pty:` transports. `sandline.connect` finds them by their entry points.

_shell      turns any terminal into the launcher's `Shell`
_handoff    takes a terminal from its login prompt to raw mode, and checks that it alters no byte
_framing    the protocol that carries pipes over a terminal, without I/O; framer.sh is its other end
_framed_shell  runs that protocol, which only the sh launcher needs
_local      opens local terminals with ptyprocess
_daytona    opens Daytona terminals, through _v2 or _v0
_v2_client  finds, creates and deletes sandboxes in API v2; _v0_client does so in v0
_v2_images  registers the image for a registry reference or a build directory
_building   shares one pull or build among connections, with a timeout and progress reports
_context    finds a build directory and hashes its content
_link       lets `sandline certify` break the connection, through the HTTP proxy in _tunnel
"""
