"""Parses a generateContent reply. A reply that was not streamed counts as a single chunk."""

from sandline import Usage
from sandline.plugin import CallDraft, GrowingText, StepDraft, as_list, as_object, as_text
from sandline_gemini._json import Json, by_kind, camel, counts
from sandline_gemini._partial_args import PartialArgs
from sandline_gemini._reasons import ERROR_CODES, FINISH_REASONS

_UNSPECIFIED = "FINISH_REASON_UNSPECIFIED"


def read_content(chunks: list[Json], draft: StepDraft) -> None:
    parts = _Parts(draft)
    tokens: dict[str, int] = {}
    metadata: Json = {}
    reasons = set()
    continuation = None
    for chunk in map(camel, chunks):
        draft.model = as_text(chunk.get("modelVersion")) or draft.model
        metadata |= camel(chunk.get("usageMetadata"))
        tokens |= counts(camel(chunk.get("usageMetadata")))  # running totals; may be partial
        candidate = first_candidate(chunk)
        for token in map(
            camel, as_list(camel(candidate.get("logprobsResult")).get("chosenCandidates"))
        ):
            draft.logprobs.append(token.get("logProbability", 0))  # Gemini omits zeros
            draft.token_ids.append(token.get("tokenId"))
        parts.add(as_list(as_object(candidate.get("content")).get("parts")))
        continuation = candidate.get("continuationToken") or continuation
        if reason := str(candidate.get("finishReason") or ""):
            reasons.add(reason)
            if reason != _UNSPECIFIED:
                draft.finish(reason, FINISH_REASONS, candidate.get("finishMessage"))
        feedback = camel(chunk.get("promptFeedback"))
        if block := str(feedback.get("blockReason") or ""):
            draft.finish(block, {block: "blocked"}, _prompt_block(feedback))
        if "error" in chunk:
            draft.note_error(chunk["error"], ERROR_CODES)
    if reasons == {_UNSPECIFIED}:  # if another reason came too, this only meant "not finished"
        draft.finish(_UNSPECIFIED, FINISH_REASONS)
    draft.usage = _usage(tokens, metadata)
    draft.service_tier = as_text(metadata.get("serviceTier") or metadata.get("trafficType"))
    if parts.kept or continuation:
        draft.turn = {"parts": parts.kept, "continuation": continuation}


def _prompt_block(feedback: Json) -> str:
    return f"the prompt was refused. {as_text(feedback.get('blockReasonMessage'))}".strip(". ")


def first_candidate(chunk: Json) -> Json:
    candidates = map(camel, as_list(chunk.get("candidates")))
    found = [candidate for candidate in candidates if not candidate.get("index")]
    return found[0] if found else {}


class _Parts:
    """Reassembles the parts of the model's turn from stream chunks."""

    def __init__(self, draft: StepDraft) -> None:
        self.kept: list[Json] = []
        self._draft = draft
        self._open: tuple[Json, CallDraft, PartialArgs] | None = None

    def add(self, parts: list[object]) -> None:
        for position, part in enumerate(map(camel, parts)):
            if "functionCall" in part:
                self._add_call(part)
                self._draft.resume()
                continue
            text = as_text(part.get("text"))
            (self._draft.reasoning if part.get("thought") else self._draft.text).append(text)
            if part.keys() & {"inlineData", "fileData"} and not part.get("thought"):
                self._draft.has_media = True
            if text or part.keys() - {"text", "thought", "thoughtSignature"}:
                self._draft.resume()
            if position == 0 and self.kept and _can_join(self.kept[-1], part):
                self.kept[-1]["text"] = GrowingText.join(self.kept[-1]["text"], text)
            elif text or not _is_plain(part):  # Gemini rejects an empty part on replay
                self.kept.append(part)

    def _add_call(self, part: Json) -> None:
        piece = camel(part["functionCall"])
        if piece.get("name") or not self._open:
            call = CallDraft(name=piece.get("name"), id=piece.get("id"))
            self._draft.calls.append(call)
            self.kept.append(part)
            part["functionCall"] = {}
            self._open = part, call, PartialArgs()
        first, call, arguments = self._open
        for name, value in part.items():
            first.setdefault(name, value)
        continues = bool(piece.pop("willContinue", False))
        fragments = as_list(piece.pop("partialArgs", None))
        whole = first["functionCall"]
        for name, value in piece.items():
            if not whole.get(name):
                whole[name] = value
        for fragment in fragments:
            arguments.add(whole.setdefault("args", {}), camel(fragment))
        call.id, call.arguments = whole.get("id"), whole.get("args")
        call.complete = not continues and arguments.complete
        if not continues:
            self._open = None


def _is_plain(part: Json) -> bool:
    return part.keys() <= {"text", "thought"}


def _can_join(before: Json, part: Json) -> bool:
    """Whether two text parts can be joined. A signature covers one part, so signed ones cannot."""
    return (
        _is_plain(before)
        and _is_plain(part)
        and bool(before.get("thought")) == bool(part.get("thought"))
    )


def _usage(tokens: dict[str, int], metadata: Json) -> Usage:
    prompt, answer, thoughts = (
        tokens.get(f"{name}TokenCount") for name in ("prompt", "candidates", "thoughts")
    )
    sent = None if prompt is None else prompt + tokens.get("toolUsePromptTokenCount", 0)
    generated = (answer or 0) + (thoughts or 0)
    # Gemini omits counts that are zero. A missing count is known to be zero only if the other
    # counts add up to the total.
    total = tokens.get("totalTokenCount")
    zero = 0 if sent is not None and total is not None and total <= sent + generated else None
    return Usage(
        input_tokens=sent,
        cached_tokens=tokens.get("cachedContentTokenCount", zero),
        output_tokens=zero if answer is None and thoughts is None else generated,
        reasoning_tokens=zero if thoughts is None else thoughts,
        by_kind=by_kind(
            *(metadata.get(f"{n}TokensDetails") for n in ("prompt", "cache", "candidates"))
        ),
    )
