"""Importing this registers every faulty transport."""

from tests.contract.gallery.faults import files, links, places, processes, sabotage, streams

__all__ = ["files", "links", "places", "processes", "sabotage", "streams"]
