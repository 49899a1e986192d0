"""The connect hook for `ssh://` targets."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from sandline import InvalidRequest
from sandline.plugin import Connection, ConnectRequest, hookimpl, launch
from sandline_ssh._dial import dial
from sandline_ssh._options import SshOptions
from sandline_ssh._pool import Pool

options_model = SshOptions
accepts_via = True


@hookimpl
@asynccontextmanager
async def sandline_connect(request: ConnectRequest[SshOptions]) -> AsyncIterator[Connection]:
    if not request.target.host:
        raise InvalidRequest("an ssh target must name a host, as in ssh://user@host:port/dir")
    pool = Pool(partial(dial, request))
    async with launch(request, pool.open_shell, capabilities={"terminal", "link"}) as connection:
        yield connection
