"""Starts an agent in a sandbox, sends it prompts, and terminates its process tree."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, cast

import acp
from acp import schema
from pydantic import ValidationError

import sandline
from sandline import InvalidRequest, Process, Sandbox, SandlineError
from sandline.plugin import Secrets, cancel, uninterrupted
from sandline_acp import _setup
from sandline_acp._client import Client, Permission
from sandline_acp._transport import StdioTransport
from sandline_acp._turn import Turn
from sandline_acp._usage import Spending, counts_whole_turns, usage_of
from sandline_agent import Event, RunResult, TraceWriter

_STDERR_KEPT, _STDERR_SHOWN = 16 << 10, 2000
_CANCEL_SECONDS = 2
# Counted in ticks, so that a stall of our own event loop does not pass for the agent's silence.
_QUIET_TICKS, _TICK_SECONDS = 4, 0.05
_AUTH_REQUIRED = -32000


class AgentFailed(SandlineError):
    """The agent exited, never answered, or answered with an error.

    Its process tree has already been terminated.
    """

    def __init__(self, message: str, returncode: int | None = None, stderr: str = "") -> None:
        super().__init__(message)
        self.returncode = returncode
        self.stderr = stderr
        """The last part of the agent's stderr."""


class Agent:
    """A running agent with one session open. `connection` is the ACP SDK's connection to it."""

    session_id: str

    def __init__(
        self, name: str, process: Process, client: Client, secrets: Secrets, max_message: int
    ) -> None:
        self._name = name
        self._process = process
        self._client = client
        self._secrets = secrets
        self._stderr = b""
        self._hello = schema.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION)
        self._prompting = asyncio.Lock()
        self._draining = asyncio.create_task(process.stderr.forward(self._keep_stderr))
        self._transport = StdioTransport(process, max_message, secrets.redact)
        self.connection = acp.connect_to_agent(cast(acp.Client, client), self._transport)

    async def prompt(
        self,
        text: str,
        *,
        timeout: float | None = None,
        trace: str | os.PathLike[str] | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> RunResult:
        """Send a prompt and wait for the agent to finish its turn. Check the result's `status`.

        On a timeout or cancellation, this sends `session/cancel` and then terminates the agent's
        process tree.
        """
        _check_prompt(text, timeout)
        async with self._prompting:
            with TraceWriter(
                trace, prompt=text, model=self._name, secrets=self._secrets, on_event=on_event
            ) as writer:
                turn = Turn(writer, self.session_id, self._client.transcript)
                self._client.listeners.append(turn.on_update)
                try:
                    in_time = await self._ask(text, turn, timeout)
                except BaseException:
                    turn.record_interruption()
                    raise
                finally:
                    self._client.listeners.remove(turn.on_update)
                    cost = self._spending.end_turn()
                if in_time:
                    result = self._transport.turn_result
                    usage, whole = usage_of(result.get("usage")), counts_whole_turns(self._own_name)
                    return turn.finish(result.get("stopReason"), usage, whole, cost)
                turn.record_interruption()
                failure = await self._terminate_with_error(f"did not finish within {timeout:g} s")
                return writer.end("time_limit", error=str(failure))

    @property
    def _own_name(self) -> str:
        return self._hello.agent_info.name if self._hello.agent_info else ""

    async def _ask(self, text: str, turn: Turn, timeout: float | None) -> bool:
        self._transport.turn_result = {}
        in_time, deadline = False, time.monotonic() + (timeout or math.inf)
        block = schema.TextContentBlock(type="text", text=text)
        asking = asyncio.create_task(
            self.connection.prompt(session_id=self.session_id, prompt=[block])
        )
        try:
            await asyncio.wait([asking], timeout=timeout)
            if asking.done():
                in_time = not self._transport.turn_result or await _goes_quiet(turn, deadline)
        finally:
            if not in_time:
                await uninterrupted(self._interrupt(asking))
        if in_time:
            async with self._translate_errors("during its turn"):
                with suppress(ValidationError):  # a stop reason that is newer than the SDK
                    asking.result()
                if self._transport.error:  # trailing text may be missing
                    raise ConnectionError
        if self._client.error:
            raise self._client.error
        return in_time

    async def _interrupt(self, asking: "asyncio.Task[Any]") -> None:
        self._client.cancelled = True
        try:
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await self.connection.cancel(session_id=self.session_id)
                    await asyncio.wait([asking])
            await self._process.terminate()
        finally:
            await cancel(asking)
            await self._client.aclose()

    async def _open_session(
        self, cwd: str, timeout: float, auth: str | None, servers: Sequence[_setup.McpServer]
    ) -> None:
        doubt = "does it need a flag such as --acp?"
        try:
            async with self._translate_errors("as it started"), asyncio.timeout(timeout):
                await self._initialize(offer_files=True)
                if self._own_name == "gemini-cli":
                    # The Gemini CLI cannot create a file through a client that reports the file
                    # as not found, so let it use the sandbox's file system directly.
                    await self._initialize(offer_files=False)
                _setup.check_servers(servers, self._hello)
                if auth is not None:
                    _setup.check_auth(auth, self._hello)
                    doubt = f"does the sign-in method {auth!r} need a person?"
                    await self.connection.authenticate(method_id=auth)
                session = await self.connection.new_session(cwd=cwd, mcp_servers=[*servers])
        except (TimeoutError, ValidationError) as error:
            why = f"gave no ACP answer within {timeout:g} s ({doubt})"
            raise await self._terminate_with_error(why) from error
        self.session_id = session.session_id
        self._spending = Spending(self.session_id)
        self._client.listeners.append(self._spending.on_update)

    async def _initialize(self, offer_files: bool) -> None:
        files = schema.FileSystemCapabilities(
            read_text_file=offer_files, write_text_file=offer_files
        )
        self._hello = await self.connection.initialize(
            protocol_version=acp.PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(fs=files, terminal=True),
        )

    @asynccontextmanager
    async def _translate_errors(self, when: str) -> AsyncIterator[None]:
        """Replace the SDK's errors, such as "Connection closed", with ones that give the cause."""
        try:
            yield
        except ConnectionError as error:
            if self._transport.error:
                await self._process.terminate()
                raise self._transport.error from None
            raise await self._terminate_with_error(f"exited {when}") from error
        except acp.RequestError as error:
            detail = f"{error}: {error.data}" if error.data else str(error)
            what = f"answered with an error {when} ({detail:.1000})"
            if error.code == _AUTH_REQUIRED and self._hello.auth_methods:
                what += f"; to sign in, {_setup.auth_advice(self._hello)}"
            raise await self._terminate_with_error(what) from error

    async def _terminate_with_error(self, what: str) -> AgentFailed:
        await self._process.terminate()
        await self._client.aclose()
        await self.connection.close()
        code = await self._process.wait()
        tail = self._secrets.redact(self._stderr.decode(errors="replace")).strip()[-_STDERR_SHOWN:]
        stderr_note = f"its stderr ends with {tail!r}" if tail else "its stderr is empty"
        message = (
            f"the agent {self._secrets.redact(what)}; its exit status is {code}, and {stderr_note}"
        )
        return AgentFailed(message, code, tail)

    async def _keep_stderr(self, chunk: bytes) -> None:
        self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]

    async def _close(self) -> None:
        try:
            await self.connection.close()
            await self._client.aclose()
            if not self._transport.error:
                await self._process.terminate()  # also kills what an exited agent left running
        finally:
            await cancel(self._draining)


async def _goes_quiet(turn: Turn, deadline: float) -> bool:
    """Wait for text that trails the turn's end. False if some still comes after the deadline."""
    quiet = 0
    while quiet < _QUIET_TICKS:
        before = turn.updates
        await asyncio.sleep(_TICK_SECONDS)
        quiet = quiet + 1 if turn.updates == before else 0
        if not quiet and time.monotonic() > deadline:
            return False
    return True


@asynccontextmanager
async def start_agent(
    sandbox: Sandbox | str,
    command: Sequence[str] | str,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    permission: Permission = False,
    on_update: Callable[[Any], object] | None = None,
    start_timeout: float = 120,
    max_message: int = 64 << 20,
    auth: str | None = None,
    mcp_servers: Sequence[Mapping[str, Any] | _setup.McpServer] = (),
) -> AsyncIterator[Agent]:
    """Start an agent in a sandbox and open a session.

    Leaving the block terminates the agent's process tree.

    `permission` answers the agent's permission requests. It is a bool, or a function that takes
    the tool call and returns a bool. `on_update` is called with each of the SDK's session updates
    as it arrives.

    `auth` is the id of one of the agent's sign-in methods. `mcp_servers` are in ACP's own form.
    """
    if not (start_timeout > 0 and max_message > 0):
        raise InvalidRequest("start_timeout and max_message must be positive")
    env, servers = dict(env or {}), _setup.parse_servers(mcp_servers)
    async with AsyncExitStack() as stack:
        if isinstance(sandbox, str):
            sandbox = await stack.enter_async_context(sandline.connect(sandbox))
        where = await sandbox.run("pwd -P", cwd=cwd, check=True)
        directory = os.fsdecode(where.stdout.removesuffix(b"\n"))
        process = await stack.enter_async_context(sandbox.spawn(command, env=env, cwd=directory))
        client = Client(sandbox, directory, env, permission)
        client.listeners += [lambda session_id, update: on_update(update)] if on_update else []
        secrets = secrets_in(env, servers)
        words = command.split() if isinstance(command, str) else map(str, command)
        program = next((word for word in words if "=" not in word), "agent")
        agent = Agent(f"acp:{program}", process, client, secrets, max_message)
        stack.push_async_callback(lambda: uninterrupted(agent._close()))
        await agent._open_session(directory, start_timeout, auth, servers)
        yield agent


async def run_prompt(
    text: str,
    *,
    sandbox: Sandbox | str,
    command: Sequence[str] | str,
    timeout: float | None = None,
    trace: str | os.PathLike[str] | None = None,
    on_event: Callable[[Event], object] | None = None,
    **settings: Any,
) -> RunResult:
    """Start an agent, run one prompt, and terminate the agent. `settings` go to `start_agent`."""
    _check_prompt(text, timeout)
    async with start_agent(sandbox, command, **settings) as agent:
        return await agent.prompt(text, timeout=timeout, trace=trace, on_event=on_event)


def secrets_in(env: Mapping[str, str], servers: Sequence[_setup.McpServer]) -> Secrets:
    named = (value for name, value in env.items() if Secrets.is_secret_name(name))
    return Secrets([*named, *_setup.server_secrets(servers)])


def _check_prompt(text: str, timeout: float | None) -> None:
    if not isinstance(text, str) or not text.strip():
        raise InvalidRequest("the prompt is empty; say what the agent is to do")
    if timeout is not None and not timeout > 0:
        raise InvalidRequest(
            f"timeout must be a positive number of seconds or None, not {timeout!r}"
        )
