"""An SSH server that carries out every request in a `Sandbox`.

server.py accepts and authenticates clients. channel.py wraps one session. relay.py runs a session's
command, and sftp.py answers its file requests.
"""
