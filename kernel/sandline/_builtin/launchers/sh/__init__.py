"""The sh launcher: keeps the whole transport contract, given only a way to open POSIX shells.

launch()        one for each sandbox; yields the plugin that implements the hooks
UserConnection  one for each remote user; opens a new pool when the connection breaks
ShellPool       one supervisor and its workers; lasts until the connection breaks
Supervisor      a remote shell that kills process trees, on request or when the client is gone
Worker          a remote shell that runs one Command after another
"""
