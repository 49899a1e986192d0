"""Verified file transfer. It runs shell scripts in the sandbox, so every transport has it."""
