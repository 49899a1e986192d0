"""Runs an agent on many tasks, scores each with a check command, and writes one row per task."""
