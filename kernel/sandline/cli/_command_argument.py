"""Subcommands whose last words are a command for the sandbox."""

import re

import click

_TARGET = re.compile(r"(local)(?::\S*)?|([a-z]+:)//\S*")


class TakesCommand(click.Command):
    """Several words are an argv, and a single one is a script."""

    allow_interspersed_args = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        words = ctx.params["command"] or ()
        ours = {word.partition("=")[0] for word in given[: len(given) - len(words)]}
        if words and ours.isdisjoint(["--", "--on"]):
            _refuse_a_misplaced_target(ctx, words)
        ctx.params["command"] = words if len(words) > 1 else "".join(words)
        return rest


def _refuse_a_misplaced_target(ctx: click.Context, words: tuple[str, ...]) -> None:
    """Catch a misplaced target, or a command meant for a sandbox would run on this machine."""
    if target := _TARGET.fullmatch(words[0]):
        shown = target[1] or f"{target[2]}//..."  # the rest may hold a password
        ctx.fail(f"the first word is a target, not a command; write --on {shown}.")
    if any(word.partition("=")[0] == "--on" for word in words):
        ctx.fail("put --on before the command, or write -- first if it is the command's own.")
