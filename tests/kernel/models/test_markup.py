"""Markup that a server leaves in a reply is no answer, unless the answer only speaks of it."""

import time

import pytest

from sandline import ToolSpec, UserMessage, normalize_step
from tests.support.chat import Anthropic, OpenAI, Responses

BAR = "\uff5c"
QWEN = "<tool_call><function=shell><parameter=command>ls</parameter></function></tool_call>"
LEAKS = [
    f'<{BAR}DSML{BAR}tool_calls>\n<{BAR}DSML{BAR}invoke name="shell">',
    f'Now. <{BAR * 2}DSML{BAR * 2} calls> <{BAR * 2}DSML{BAR * 2} invoke name="shell">',
    '< | DSML | function_calls>\n< | DSML | invoke name="shell">',
    'Now.<|DSML|invoke name="shell"></|DSML|invoke>',
    '<|channel|>commentary to=functions.shell <|constrain|>json<|message|>{"a":1}<|call|>',
    '<|start|>assistant to=functions.shell<|channel|>commentary json<|message|>{"a":1}<|call|>',
    '<|channel|>commentary <|constrain|>json<|message|>{"a":1}<|call|>',
    '<|channel|>commentary<|message|>{"a":1}<|call|>',
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
    'to=functions.shell<|message|>{"a":1}<|call|>',
    'analysisWe look.assistantcommentary to=functions.shell json{"a":1}',
    f'<{BAR}DSML{BAR}parameter name="command">ls -l',
    "<|channel|>commentary<|message|>ls -l<|call|>",
    'commentary to=functions.shell {"a":1}',
    '<|tool_call>call:shell{command:<|"|>ls<|"|>}<tool_call|>',
    "<start_function_call>call:shell{command:<escape>ls<escape>}<end_function_call>",
    '<minimax:tool_call>\n<invoke name="shell">\n<parameter name="command">ls',
    'Now.]<]minimax[>[<tool_call>]<]minimax[>[<invoke name="shell">]<]minimax[>[<command>ls',
    f"<think>Hm.\n{QWEN}",
    f"Hm.\n</think>\n\n{QWEN}",
    "I will look.\nls\n</parameter>\n</function>\n</tool_call>\n",
    '<|tool_call_start|>[shell(command="ls")]<|tool_call_end|>',
]
MENTIONS = [
    "Qwen is simple: the </think> tag ends its thought.",
    "</think> ends a thought.",
    "<think> opens a thought, and </think> ends it.",
    "<think>...</think> holds the thought.",
    "It writes <think>a thought</think> first.",
    "The tag is </think>",
    'Split on "</think>" first.',
    "Split on `</think>`:\n```\nHm.\n</think>\n\n4\n```",
    "The tags:\n- <think>\n- </think>\nBoth work.",
    "使用</think>标签",
    f"DeepSeek opens with <{BAR}DSML{BAR}tool_calls> and MiniMax with <minimax:tool_call>.",
    "Gemma's tag is <|tool_call>, or <start_function_call> in the small one.",
    "MiniMax opens with <minimax:tool_call>",
    "Qwen ends a call with </function></tool_call>",
    "Harmony puts to=functions.shell after <|channel|>commentary in the header.",
    f"Like this:\n```\n{LEAKS[0]}\n{LEAKS[4]}\n```",
    f"Like `{LEAKS[11]}`.",
]


async def ask(*script, api=OpenAI, **options):
    with api(*script) as endpoint:
        async with endpoint.model(**options) as model:
            return [
                await model.step([UserMessage(text="Hi")], [ToolSpec(name="f")]) for _ in script
            ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", [OpenAI, Responses, Anthropic])
async def test_a_call_in_the_text_is_malformed(api, stream):
    steps = await ask(*map(api.says, LEAKS), api=api, stream=stream)
    pairs = zip(LEAKS, steps, strict=True)
    assert [text for text, step in pairs if step.stop_reason != "malformed_tool_call"] == []


async def test_an_answer_that_speaks_of_markup_stays_whole():
    steps = await ask(*map(OpenAI.says, MENTIONS))
    assert [(step.stop_reason, step.text) for step in steps] == [("done", t) for t in MENTIONS]


async def test_a_call_in_the_reasoning():
    cases = [
        ("I will look.", f"Let me see.\n{QWEN}\n", "malformed_tool_call"),
        (None, f"Let me see.\n{QWEN}", "malformed_tool_call"),
        ("4", f"I could send\n{QWEN}\nbut I know the answer.", "done"),
        ("4", f"The format is `{QWEN}`", "done"),
        ("4", "The user asks about <tool_call> and </tool_call>", "done"),
        (None, "Hm.", "empty"),
    ]
    steps = await ask(*(OpenAI.says(text, reasoning_content=why) for text, why, _ in cases))
    assert [step.stop_reason for step in steps] == [meaning for *_, meaning in cases]


async def test_a_leaked_call_that_used_up_the_limit_is_cut():
    (step,) = await ask(OpenAI.says(QWEN), max_output_tokens=100)
    assert (step.stop_reason, step.error) == ("length", None)


@pytest.mark.parametrize("api", [OpenAI, Responses, Anthropic])
@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("Add.\n</think>\n\n4", "4"),
        ("Add.</think>4", "4"),
        ("Add.</think> four", "four"),
        ("Add.\n</think>", ""),
        ("Add.</think>\n\nThe </think> tag ends it.", "The </think> tag ends it."),
        ("<think>Add.</think>\n</think>\n4", "4"),
        ("Well.\n<think>\nAdd.\n</think>\n4", "Well.\n4"),
        ("[THINK]Add.[/THINK]4", "4"),
        ("analysisAdd.assistantfinal4", "4"),
        ("<think> Add.\n</think> four", "four"),
        ("Add.</mm:think>4", "4"),
        ("<|channel>thought\nAdd.<channel|>4", "4"),
        (
            "<|channel|>analysis<|message|>Add.<|end|><|start|>assistant<|channel|>final<|message|>4",
            "4",
        ),
    ],
)
def test_tagged_reasoning_is_no_answer(api, content, text):
    step = normalize_step(api.provider, api.says(content))
    assert (step.stop_reason, step.text, step.reasoning) == (
        "done" if text else "empty",
        text,
        "Add.",
    )


async def test_text_full_of_tags_takes_no_longer_than_its_size_warrants():
    units = ["<think> a", "a</think>", "<tool_call> ", "`", "<|DSML|", "to=functions.", "\n", " "]
    started = time.process_time()
    steps = await ask(*(OpenAI.says(f"a {unit * 30_000} b") for unit in units))
    assert len(steps) == len(units)
    assert time.process_time() - started < 10  # quadratic work would take minutes
