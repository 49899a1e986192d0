"""The half of the Python launcher that runs in the sandbox.

The client sends these modules as source, and nothing is installed. They must run on Python 3.8, and
import only one another and the standard modules that `../modules.py` lists. That list is short
because each import delays every connection.

loader          turns the sources into modules, and calls `main`
main            starts a launcher, or hands the new connection to one that is already running
greeting        the first thing that it says on a connection
handover        passing a connection from one process to another
first_process   making the launcher PID 1 of a sandbox that Sandline made
server          the launcher itself: accepts connections, keeps the lease, and closes
session         one client's calls; `wire` is its connection and `protocol` what travels on it
dispatch        starts the call that each frame asks for
command         one command and its deadline; `pipes` are its streams and `spawn` starts it
process_trees   which process belongs to which command, and killing them
leftovers       killing what an earlier launcher left
file_call       runs one of the operations in `files` and `archives`, a step at a time
jobs            starts and finds jobs; each has a `job_supervisor` process
tunnel          a socket as a call: one of a forwarded port (see `ports`), or to a job's supervisor
"""
