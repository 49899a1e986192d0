"""Chat-template markup that a server left in a reply: tool calls and reasoning tags.

An ordinary answer may speak of such markup. So it never counts inside code, and elsewhere it
counts only if the text around it does not read as a sentence.
"""

import re

_CODE = r"""
    ^[ \t]*(?P<fence>`{3,}+|~{3,}+).*?(?:^[ \t]*(?P=fence)|\Z) | ``[^`\n]*`` | `[^`\n]*`
"""
_FLAGS = re.DOTALL | re.MULTILINE | re.VERBOSE

_CALL = re.compile(
    _CODE
    + r"""
    | (?P<starts_line>^)?(?P<tag>
        <(?:\w+:)?tool_calls?> | <function_calls> | <function=[\w.-]+> | \[TOOL_CALLS\]
        | <\|python_tag\|> | <\|tool_call> | <start_function_call> | <invoke\ name="[\w.-]+">
        | <\|tool_call_start\|>
        | <[|\uff5c]tool[_\u2581]calls?(?:_section)?[_\u2581]begin[|\uff5c]>
        | <[|\uff5c\ ]{1,8}DSML[|\uff5c\ ]{1,8}[^<>\n]{0,200}(?:>|\Z)
    )
    (?=
        \s*+(?:\[?\{|\[\w++\(|<[^/]|\]<\]minimax)  # JSON, a list of calls or a further tag
        | \s*+\Z | \n?\w[\w.:-]*+\n?[<{(\[]  # the end, or a name and its arguments
        | \s*+call:[\w.:-]++(?:\{|\Z) | \s*+</(?:function|invoke|[|\uff5c\ ]++DSML)
        | (?<=">)\w  # a value, straight after a tag with a name
        | (?(starts_line)[ \t\r]*+\n|(?!))  # anything, if the tag is alone on its line
    )
    | ^(?P<tail></(?:function|invoke)>)\s*+</(?:\w+:)?tool_call>\s*+\Z  # its start was lost
    | (?P<header>  # Harmony's, with or without its special tokens
        to=(?:functions|browser|container|repo_browser)\.[\w.-]{1,100}
        (?=(?:\s|json|code|commentary|analysis|<\|(?:constrain|channel)\|>){0,12}
            (?:\{|<\|message\|>))
        | <\|channel\|>\s*+(?:commentary|analysis)\s*+to=[\w.-]++(?=\s*+(?:<\||json|code|\{|\Z))
        | <\|channel\|>commentary(?=<\|message\|>\w)
        | (?:<\|channel\|>|assistant|\A)commentary
        (?=\ ?(?:<\|constrain\|>)?\ ?(?:json)?(?:<\|message\|>)?\s*+\{)
    )
    """,
    _FLAGS,
)
_CALL_END = re.compile(
    r"(?:<[^<>]*(?:call|function|invoke|DSML)[^<>]*>|\}\]?)\Z",
)

_OPENERS = (
    "<think>",
    "<mm:think>",
    "<seed:think>",
    "[THINK]",
    "<|channel>thought",
    "<|channel|>analysis<|message|>",
)
_CLOSERS = (
    "</think>",
    "</mm:think>",
    "</seed:think>",
    "[/THINK]",
    "<channel|>",
    "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|channel|>final<|message|>",
)
_OPENER, _CLOSER = ("|".join(map(re.escape, tags)) for tags in (_OPENERS, _CLOSERS))
_TAG = re.compile(rf"{_CODE} | (?P<opener>{_OPENER}) | (?P<closer>{_CLOSER})", _FLAGS)
_ANY_CLOSER = re.compile(_CLOSER)
_LONGEST = max(map(len, _OPENERS + _CLOSERS))
# These look at the two characters on each side of a tag, which is written as NUL.
_IN_SENTENCE = re.compile(
    r"""
    [\w,:*|-]\ \0 | (?:^|\s)\0\ [a-z(] | \0[.,;:!?)\u3001\u3002\uff0c]
    | ["'*_(\u201c\u2018\u300c]\0["'*_\u201d\u2019\u300d] | [\u3040-\u9fff]\0[\u3040-\u9fff]
    """,
    re.VERBOSE,
)
_STARTS_THOUGHT = re.compile(r"(?:^|\n)\0(?:[\r\n]|\Z)")


def leaked_call(text: str) -> str | None:
    """The markup of a tool call in `text`, if it holds one."""
    for found in _CALL.finditer(text):
        before = text[max(0, found.start() - 2) : found.start()]
        ends_sentence = re.fullmatch(r"[\w,] ", before) and found.end() == len(text)
        if (markup := found["tag"] or found["header"] or found["tail"]) and not ends_sentence:
            return markup
    return None


def ends_in_call(thought: str) -> str | None:
    """Like `leaked_call`, but a call that the thought drafts and then leaves does not count."""
    return leaked_call(thought) if _CALL_END.search(thought.rstrip()[-80:]) else None


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning that tags mark in `text`, and the rest.

    Some templates open the thought in the prompt, so a closing tag needs no opening one.
    """
    if text.startswith("analysis") and "assistantfinal" in text:  # Harmony, without its tokens
        thought, _, rest = text.removeprefix("analysis").partition("assistantfinal")
        return thought.strip(), rest.lstrip()
    thoughts: list[str] = []
    answer: list[str] = []
    start = position = 0  # where the present stretch of text began, and how far it has been read
    first = len(text) - len(text.lstrip())
    is_open = spoken_of = False
    while found := _TAG.search(text, position):
        position = found.end()
        before = text[max(0, found.start() - 2) : found.start()]
        after = text[position : position + 2]
        around = f"{before}\0{after}"
        if found["opener"] and not is_open:
            leads = found.start() == first and not _is_subject(text, position)
            is_open = leads or bool(_STARTS_THOUGHT.search(around))
            spoken_of = not is_open
            if is_open:
                answer.append(text[start : found.start()])
                start = position
        elif found["closer"]:
            starts_line = before.endswith("\n")
            is_word = _IN_SENTENCE.search(around) or (spoken_of and not starts_line)
            spoken_of = False
            if not is_word or (is_open and starts_line):
                thoughts += [*([] if is_open else answer), text[start : found.start()]]
                answer = answer if is_open else []
                start = first = position = _skip_space(text, position)
                is_open = False
    if is_open:  # an unclosed code fence, say, may have hidden the closing tag
        closer = _ANY_CLOSER.search(text, start)
        thoughts.append(text[start : closer.start() if closer else None])
        start = _skip_space(text, closer.end()) if closer else len(text)
    if not thoughts:
        return "", text
    rest = "".join([*answer, text[start:]]).lstrip().removesuffix("<|return|>")
    return "\n".join(filter(None, map(str.strip, thoughts))), rest


def _is_subject(text: str, end: int) -> bool:
    """Whether the opening tag that ends at `end` starts a sentence about itself."""
    if not re.match(r" [a-z]|\.\.\.[<\[]", text[end : end + 4]):
        return False
    closer = _ANY_CLOSER.search(text, end)
    if closer and text[closer.start() - 1] == "\n":
        return False
    return not closer or bool(re.match(r" [a-z]|[.,]", text[closer.end() : closer.end() + 2]))


def _skip_space(text: str, position: int) -> int:
    while text[position : position + 1].isspace():
        position += 1
    return position


class ThoughtFilter:
    """Holds back the tagged thought with which streamed text may begin."""

    def __init__(self) -> None:
        self._held = ""
        self._state = "undecided"

    def feed(self, piece: str) -> str:
        """Return the part of the text so far that is newly known not to be in that thought."""
        if self._state == "undecided":
            self._held += piece
            begun = self._held.lstrip()
            if len(self._held) < 2 * _LONGEST and any(tag.startswith(begun) for tag in _OPENERS):
                return ""
            self._state = "thought" if begun.startswith(_OPENERS) else "answer"
            piece, self._held = self._held, ""
        if self._state == "thought":
            piece = self._held + piece
            if not (closer := _ANY_CLOSER.search(piece)):
                self._held = piece[-_LONGEST:]
                return ""
            self._state, piece = "gap", piece[closer.end() :]
        if self._state == "gap" and (piece := piece.lstrip()):
            self._state = "answer"
        return piece
