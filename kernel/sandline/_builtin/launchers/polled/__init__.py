"""Shells for a service that can only run a command line and return its output."""
