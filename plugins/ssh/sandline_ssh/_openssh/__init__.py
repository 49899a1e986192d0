"""The client that runs the system's `ssh`."""
