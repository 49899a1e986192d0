"""An SSH server whose only reach is a `Sandbox`.

server.py listens and admits, channel.py carries one session, relay.py runs a command in it, and
sftp.py answers file requests.
"""
