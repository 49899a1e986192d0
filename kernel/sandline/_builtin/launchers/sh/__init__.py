"""The POSIX launcher: the whole transport contract, made from "run a shell and give me its pipes".

launch()   one for each sandbox; yields the plugin that the hooks call
UserConnection    one for each user; reconnects
ShellPool       one supervisor and its pool of workers; lives until the connection breaks
Supervisor     a far shell that ends process trees, on request or when the client vanishes
Worker     a far shell that runs one Command after another
"""
