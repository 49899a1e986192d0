"""The command `sandline mcp`. This package has no Python API."""
