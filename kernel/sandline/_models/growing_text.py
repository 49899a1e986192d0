"""Text that a stream delivers in pieces."""


class GrowingText:
    """Stands in for a string that keeps growing. Adding to a real one would copy it each time.

    `str` and `as_text` give the text. It may also stay in a `StepDraft`'s turn or in a call's
    arguments, and `build` converts it.
    """

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._length = 0

    @classmethod
    def join(cls, before: object, piece: str) -> "GrowingText":
        """Add `piece` to `before`, in place if possible. What is not text counts as empty."""
        text = before if isinstance(before, cls) else cls()
        for each in (before, piece):
            if each and isinstance(each, str):
                text.pieces.append(each)
                text._length += len(each)
        return text

    def __len__(self) -> int:
        return self._length

    def __str__(self) -> str:
        return "".join(self.pieces)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str | GrowingText):
            return NotImplemented
        return len(other) == len(self) and str(other) == str(self)
