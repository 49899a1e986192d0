"""Scripted OpenAI and Anthropic endpoints on loopback. They refuse histories as the vendors do.

    with OpenAI(OpenAI.calls(shell={"command": "ls"}), OpenAI.says("Done.")) as endpoint:
        ...  # open "openai:NAME" with endpoint.options

A reply is a body, which is streamed if that is asked for, a list of stream chunks, or a `Raw`.
"""

import json

import sandline
from sandline_anthropic import _samples as anthropic_samples
from sandline_openai import _responses_samples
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
        if request.path.partition("?")[0] != self.path:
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
        shared = {name: body[name] for name in ("model", "service_tier") if name in body}
        return [chunk | shared for chunk in sample.stream]

    @staticmethod
    def fault(body):
        if "tool_choice" in body and not body.get("tools"):
            return "tool_choice is only allowed when tools are specified"
        if "stream_options" in body and not body.get("stream"):
            return "stream_options is only allowed when stream is enabled"
        owed, seen = [], set()
        for message in body["messages"]:
            if message["role"] == "tool":
                if not message["tool_call_id"] or message["tool_call_id"] not in owed:
                    return "A tool message answers no call"
                if not isinstance(message["content"], str):
                    return "A tool message holds only text"
                owed.remove(message["tool_call_id"])
                continue
            if owed:
                break
            if not (message.get("content") or message.get("tool_calls")):
                return "A message needs content or tool_calls"
            for call in message.get("tool_calls", ()):
                if call["id"] in seen or not _is_object(call["function"]["arguments"]):
                    return "A call needs an id of its own, and an object as its arguments"
                seen.add(call["id"])
                owed.append(call["id"])
        return f"The calls {owed} have no tool messages" if owed else None


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


class Responses(_Endpoint):
    provider, base_path, path = "openai", "/v1", "/v1/responses"
    streamed = staticmethod(_responses_samples.events)

    def __init__(self, *script):
        super().__init__(*script)
        self.options["api"] = "responses"

    @staticmethod
    def reply(items, status="completed", **fields):
        usage = {"input_tokens": 1000, "output_tokens": 100}
        return {"object": "response", "status": status, "output": items, "usage": usage, **fields}

    @classmethod
    def says(cls, text, **fields):
        content = [{"type": "output_text", "text": text}]
        return cls.reply([{"type": "message", "role": "assistant", "content": content, **fields}])

    @classmethod
    def calls(cls, **named):
        items = [
            {"type": "function_call", "id": f"fc_{name}", "call_id": f"call_{name}", "name": name}
            | {"arguments": given if isinstance(given, str) else json.dumps(given)}
            for name, given in named.items()
        ]
        thought = {"type": "reasoning", "id": "rs_1", "summary": []}
        return cls.reply([thought | {"encrypted_content": gemini.SIGNATURE}, *items])

    @staticmethod
    def fault(body):
        if unknown := body.keys() - _declared_by_the_sdk():
            return f"Unknown parameters: {unknown}"
        if any(
            t["type"] == "function" and not {"name", "strict"} <= t.keys()
            for t in body.get("tools", ())
        ):
            return "A function needs name and strict"
        owed, seen, reasoned = [], set(), False
        for item in body["input"]:
            kind = item.get("type", "message")
            if item.get("role") == "assistant" and "type" not in item:  # as llama.cpp does
                return "Cannot determine type of 'item'"
            if kind == "reasoning":
                reasoned = True
                if item.get("encrypted_content") != gemini.SIGNATURE:
                    return f"Item with id {item.get('id')} not found"
            elif kind == "function_call":
                if "id" in item and not reasoned:
                    return f"Item {item['id']} was provided without its reasoning item"
                if item["call_id"] in seen or not _is_object(item["arguments"]):
                    return "A call needs an id of its own, and an object as its arguments"
                seen.add(item["call_id"])
                owed.append(item["call_id"])
            elif kind == "function_call_output":
                if item["call_id"] not in owed:
                    return "No tool call found for function call output"
                owed.remove(item["call_id"])
            elif item["role"] == "user" and owed:
                break
        return f"No tool output found for {owed}" if owed else None


def _declared_by_the_sdk():
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return ResponseCreateParamsStreaming.__annotations__.keys()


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
