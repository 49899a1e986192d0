"""The POSIX launcher: the whole transport contract, made from "run a shell and give me its pipes".

launch()   one for each sandbox; yields the plugin that the hooks call
Account    one for each user; reconnects
Link       one warden and its pool of workers; lives until the connection breaks
Warden     a far shell that ends process trees, on request or when the client vanishes
Worker     a far shell that runs one Command after another
"""
