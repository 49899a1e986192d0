"""Scripted OpenAI and Anthropic endpoints on loopback. They refuse histories as the vendors do.

    with OpenAI(OpenAI.calls(shell={"command": "ls"}), OpenAI.says("Done.")) as endpoint:
        ...  # open "openai:NAME" with endpoint.options

A reply is a body, which is streamed if that is asked for, a list of stream chunks, or a `Raw`.
"""

import json

import sandline
from sandline_anthropic import _samples as anthropic_samples
from sandline_openai import _samples as openai_samples
from tests.support import gemini
from tests.support.gemini import KEY, Raw, events, failure


class _Endpoint(gemini.Endpoint):
    def __init__(self, *script):
        super().__init__(*script)
        prefix = self.provider.upper()
        self.url += self.base_path
        self.env = {f"{prefix}_API_KEY": KEY, f"{prefix}_BASE_URL": self.url}
        self.options = {"api_key": KEY, "base_url": self.url}

    def model(self, name="scripted", **options):
        return sandline.open_model(f"{self.provider}:{name}", options=self.options | options)

    def answer(self, request):
        self.requests.append(request)
        if request.path != self.path:
            return self._refuse(f"No such method: {request.path}", 404)
        if fault := self.fault(request.body):
            return self._refuse(fault)
        if not self.script:
            return failure(400, "The script has no more replies")
        answer = self.script.popleft()
        if isinstance(answer, dict) and request.body.get("stream"):
            answer = self.streamed(answer)
        if isinstance(answer, list):
            return Raw(events(answer), headers={"Content-Type": "text/event-stream"})
        return answer if isinstance(answer, Raw) else Raw(json.dumps(answer).encode())


class OpenAI(_Endpoint):
    provider, base_path, path = "openai", "/v1", "/v1/chat/completions"

    @staticmethod
    def reply(message, finish, **choice):
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
        return {
            "choices": [{"message": message, "finish_reason": finish, **choice}],
            "usage": usage,
        }

    @classmethod
    def says(cls, text, finish="stop", **fields):
        return cls.reply({"content": text, **fields}, finish)

    @classmethod
    def calls(cls, finish="tool_calls", **named):
        """Arguments are an object, or text to send as it is. No call has an id."""
        functions = [
            {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)}
            for name, given in named.items()
        ]
        return cls.reply({"tool_calls": [{"id": "", "function": f} for f in functions]}, finish)

    @staticmethod
    def streamed(body):
        choice = body["choices"][0]
        sample = openai_samples._reply(choice["finish_reason"], choice["message"], body["usage"])
        return list(sample.stream)

    @staticmethod
    def fault(body):
        owed = []
        for message in body["messages"]:
            if message["role"] == "tool":
                if not message["tool_call_id"] or message["tool_call_id"] not in owed:
                    return "A tool message answers no call"
                owed.remove(message["tool_call_id"])
                continue
            if owed:
                break
            if not (message.get("content") or message.get("tool_calls")):
                return "A message needs content or tool_calls"
            for call in message.get("tool_calls", ()):
                json.loads(call["function"]["arguments"])
                owed.append(call["id"])
        return f"The calls {owed} have no tool messages" if owed else None


class Anthropic(_Endpoint):
    provider, base_path, path = "anthropic", "", "/v1/messages"

    @staticmethod
    def reply(blocks, finish):
        usage = {"input_tokens": 1000, "output_tokens": 100}
        return {"type": "message", "content": blocks, "stop_reason": finish, "usage": usage}

    @classmethod
    def says(cls, text, finish="end_turn"):
        return cls.reply([{"type": "text", "text": text}], finish)

    @classmethod
    def calls(cls, finish="tool_use", **named):
        blocks = [
            {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": arguments}
            for name, arguments in named.items()
        ]
        thought = {"type": "thinking", "thinking": "Hm.", "signature": gemini.SIGNATURE}
        return cls.reply([thought, *blocks], finish)

    @staticmethod
    def streamed(body):
        sample = anthropic_samples._reply(body["stop_reason"], body["content"], body["usage"])
        return list(sample.stream)

    @staticmethod
    def fault(body):
        if "max_tokens" not in body:
            return "max_tokens: Field required"
        owed, seen = [], []
        for message in body["messages"]:
            blocks = message["content"]
            if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
                return "Content must not be empty"
            if any(b["type"] == "thinking" and b["signature"] != gemini.SIGNATURE for b in blocks):
                return "Invalid signature in thinking block"
            if [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"] != owed:
                break
            owed = [b["id"] for b in blocks if b["type"] == "tool_use"]
            seen += owed
        if len(set(seen)) < len(seen) or not all(name.isidentifier() for name in seen):
            return "tool_use ids must be unique and plain"
        return f"The calls {owed} have no results" if owed else None
