"""The sh launcher: keeps the whole transport contract, given only a way to open POSIX shells.

ShellPool       one supervisor and its workers; lasts until the connection breaks
Supervisor      a remote shell that kills process trees, on request or when the client is gone
Worker          a remote shell that runs one Command after another
"""
