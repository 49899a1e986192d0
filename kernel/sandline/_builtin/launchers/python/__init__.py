"""The Python launcher."""
