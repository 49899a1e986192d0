"""Recognises the image files that a model can be shown."""

import re
from itertools import takewhile

from sandline import AgentStep, Image, Message, ToolResult

# In base64 this is 5 MB, which is the most that every provider accepts.
_LARGEST = 3_750_000
# A provider refuses the whole request over a broken image, so each pattern needs the ending too.
_FORMATS = {
    "image/png": rb"\x89PNG\r\n\x1a\n.*IEND",
    "image/jpeg": rb"\xff\xd8\xff.*\xff\xd9",
    "image/gif": rb"GIF8[79]a.*\0;",
    "image/webp": rb"RIFF....WEBPVP8",
}
_ADVICE = "; it was sent an image, so if the model reads only text, set images=False or --no-images"


def advice_on_images(messages: list[Message], step: AgentStep) -> str:
    """Return what to add to a failed step's error. Servers refuse an image in many ways."""
    results = takewhile(lambda message: isinstance(message, ToolResult), reversed(messages))
    if step.stop_reason == "error" and any(getattr(result, "images", ()) for result in results):
        return _ADVICE
    return ""


def image_in(content: bytes) -> Image | None:
    """The image that a file holds, if any. Raises ValueError if it is too large to send."""
    kind = next((kind for kind, form in _FORMATS.items() if re.match(form, content, re.S)), None)
    if kind == "image/webp" and len(content) < 8 + int.from_bytes(content[4:8], "little"):
        return None
    if kind and len(content) > _LARGEST:
        raise ValueError(
            f"the image has {len(content):,} bytes, and the limit is {_LARGEST:,}; "
            "make a smaller copy and read that"
        )
    return Image.model_validate({"data": content, "media_type": kind}) if kind else None
