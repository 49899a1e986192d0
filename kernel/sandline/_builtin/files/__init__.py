"""Verified files and trees, built on spawn so that every transport has them."""

from collections.abc import Callable

Progress = Callable[[int], object]
"""Called with the bytes moved so far."""
