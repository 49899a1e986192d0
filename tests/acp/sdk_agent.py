"""An agent on the ACP SDK. A prompt that starts with / names what it does; any other is echoed."""

import asyncio
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import acp
from acp import schema


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="s")

    async def cancel(self, session_id, **_):
        Path("cancelled").touch()

    async def say(self, text):
        content = schema.TextContentBlock(type="text", text=text)
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
        await self.client.session_update("s", chunk)

    async def prompt(self, prompt, session_id, **_):
        text = prompt[0].text
        if text.startswith("/"):
            await getattr(self, text[1:])()
        else:
            # Checked here too, so that damage on the way in cannot cancel out on the way back.
            Path("prompt.sha256").write_text(hashlib.sha256(text.encode()).hexdigest())
            await self.say(text)
        return schema.PromptResponse(stop_reason="end_turn")

    async def ask_model(self):
        from openai import AsyncOpenAI

        messages = [{"role": "user", "content": "Say hello"}]
        reply = await AsyncOpenAI(api_key="none").chat.completions.create(
            model="m", messages=messages
        )
        await self.say(reply.choices[0].message.content)

    async def count(self):
        for number in range(10):
            await self.say(str(number))
            await self.client.read_text_file("s", "/etc/passwd")  # waits for the client

    async def noisy(self):
        print("x" * (2 << 20), file=sys.stderr, flush=True)
        print('banner\n{"not": "ours"}\nglued> ', end="", flush=True)
        await self.say("clean")

    async def hang(self):
        child = subprocess.Popen(["sleep", "300"], start_new_session=True)
        print(f"last words {os.environ.get('MY_TOKEN')}", file=sys.stderr, flush=True)
        await self.say(f"{os.getpid()} {child.pid}\n")
        await asyncio.Event().wait()

    async def permission(self):
        call = schema.ToolCallUpdate(tool_call_id="t", title="rm \x1b[2J", raw_input={"n": 1})
        kinds = ["allow_always", "allow_once", "reject_once"]
        options = [schema.PermissionOption(option_id=k, name=k, kind=k) for k in kinds]
        answer = await self.client.request_permission("s", call, options)
        done = {"session_update": "tool_call_update", "tool_call_id": "t", "status": "completed"}
        await self.client.session_update("s", schema.ToolCallProgress(**done))
        await self.say(answer.outcome.option_id)

    async def files(self):
        await self.client.write_text_file("s", "/tmp/sandline-acp-note", "1\r\n2é\r\n3")
        read = await self.client.read_text_file("s", "/tmp/sandline-acp-note", line=2, limit=1)
        try:
            await self.client.read_text_file("s", "/absent")
        except acp.RequestError as error:
            await self.say(f"{read.content}{error.code}")

    async def terminals(self):
        script = "cat /tmp/sandline-acp-note; exit 3"
        name = (await self.client.create_terminal("s", script, output_byte_limit=4)).terminal_id
        code = (await self.client.wait_for_terminal_exit("s", name)).exit_code
        seen = await self.client.terminal_output("s", name)
        await self.client.release_terminal("s", name)
        name = (await self.client.create_terminal("s", "sleep", args=["300"])).terminal_id
        await self.client.kill_terminal("s", name)
        killed = (await self.client.wait_for_terminal_exit("s", name)).exit_code
        await self.say(f"{code} {seen.output!r} {seen.truncated} {killed}")


asyncio.run(acp.run_agent(Agent()))
