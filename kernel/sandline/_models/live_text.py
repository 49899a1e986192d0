"""Passing a reply's text to the caller's `on_text` while it arrives."""

from collections.abc import Callable

from sandline._models.draft import well_formed
from sandline._models.markup import ThoughtFilter


class LiveText:
    """Relays the text of one request."""

    def __init__(self, on_text: Callable[[str], object]) -> None:
        self.error: Exception | None = None
        """What the callback raised. It is the caller's error, and not a failed request."""
        self._on_text = on_text
        self._filter = ThoughtFilter()
        self._sent: list[str] = []
        self._half = ""

    def feed(self, piece: str) -> None:
        piece, self._half = self._half + piece, ""
        if "\ud800" <= piece[-1:] <= "\udbff":  # the rest of the character is in the next piece
            piece, self._half = piece[:-1], piece[-1]
        if piece := self._filter.feed(well_formed(piece)):
            self._sent.append(piece)
            try:
                self._on_text(piece)
            except Exception as error:
                self.error = error
                raise

    def finish(self, text: str) -> None:
        """Pass on whatever part of the step's text has not been streamed."""
        sent = "".join(self._sent)
        if text.startswith(sent) and (rest := text[len(sent) :]):
            self._on_text(rest)
