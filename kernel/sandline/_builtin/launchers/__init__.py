"""Launchers turn a transport's "open a shell" into a connection that keeps the whole contract."""
