"""The connect hook for `ssh://` targets, which chooses the client."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

from sandline import InvalidRequest
from sandline.plugin import Connection, ConnectRequest, Shell, ShellRequest, hookimpl, launch
from sandline_ssh._asyncssh.dial import dial
from sandline_ssh._asyncssh.pool import Pool
from sandline_ssh._asyncssh.support import NeedsOpenSSH
from sandline_ssh._config.host import find_ssh
from sandline_ssh._openssh.client import OpenSSH
from sandline_ssh._options import SshOptions

options_model = SshOptions
accepts_via = True

_logger = logging.getLogger("sandline")


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[SshOptions]) -> AsyncIterator[Connection]:
    if not request.target.host:
        raise InvalidRequest("an ssh target must name a host, as in ssh://user@host:port/dir")
    async with launch(request, _opener(request), capabilities={"terminal", "link"}) as connection:
        yield connection


def _opener(
    request: ConnectRequest[SshOptions],
) -> Callable[[ShellRequest], AbstractAsyncContextManager[Shell]]:
    wanted = request.options.client
    client = OpenSSH(request) if wanted == "openssh" else Pool(partial(dial, request))

    @asynccontextmanager
    async def open_shell(asked: ShellRequest) -> AsyncIterator[Shell]:
        nonlocal client
        async with AsyncExitStack() as stack:
            try:
                shell = await stack.enter_async_context(client.open_shell(asked))
            except NeedsOpenSSH as reason:
                if wanted != "auto" or not find_ssh():
                    raise
                if isinstance(client, Pool):
                    _logger.info("%s", reason)
                    client = OpenSSH(request)
                shell = await stack.enter_async_context(client.open_shell(asked))
            yield shell

    return open_shell
