"""Asks a second model, the responder, whether an agent that stopped has finished its task."""

from sandline import Message, SystemMessage, UserMessage

CONTINUE_MESSAGE = "Yes, go on until the task is done."

_INSTRUCTIONS = """\
An agent was given a task, and has stopped with the message below. Reply with one word.
CONTINUE if it asks for permission to proceed, or announces work that it has not yet done.
STOP if it gives its final answer, gives up, or needs something that only a person can supply."""


def question(task: str, answer: str) -> list[Message]:
    text = f"<task>\n{task}\n</task>\n<message>\n{answer}\n</message>"
    return [SystemMessage(text=_INSTRUCTIONS), UserMessage(text=text)]


def verdict(text: str) -> bool | None:
    """Return True for CONTINUE, False for STOP, and None for any other reply."""
    return {"CONTINUE": True, "STOP": False}.get(text.strip(" \r\n\t.*`\"'").upper())
