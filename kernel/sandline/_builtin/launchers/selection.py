"""Choosing between the two launchers."""

import dataclasses
import itertools

from sandline._builtin.launchers.link import Link
from sandline._builtin.launchers.python.bootstrap import NoPython
from sandline._builtin.launchers.python.link import History, PythonLink
from sandline._builtin.launchers.settings import ShellSettings
from sandline._core.errors import ConnectFailed, Unsupported
from sandline._core.tasks import logger, uninterrupted


class LinkOpener:
    """Opens one user's links, one after another. Once it has fallen back to sh, it stays there."""

    def __init__(self, settings: ShellSettings) -> None:
        self._settings = settings
        self._numbers = itertools.count(1)
        self._history = History()
        self._uses_sh = settings.options.launcher == "sh"
        self._has_tried_sh = False

    async def open(self) -> Link:
        must_resume = self._settings.options.resume and not self._history.directory
        if self._uses_sh:
            if must_resume:
                raise Unsupported(
                    "resume needs the Python launcher; leave out launcher=sh or resume"
                )
            return await self._open_sh()
        link = PythonLink(self._settings, self._numbers, self._history)
        try:
            await link.ready()
        except NoPython as error:
            try:
                if self._settings.needs_python:
                    raise ConnectFailed(
                        f"{error}; fix that, since this transport needs Python 3.8 or later"
                    ) from None
                if self._settings.options.launcher == "python":
                    raise ConnectFailed(f"{error}; fix that, or use launcher=auto") from None
                if must_resume:
                    raise Unsupported(
                        f"resume needs Python 3.8 or later, but {error}; install Python there, or "
                        "leave out resume"
                    ) from None
                logger.info("using the sh launcher, because %s", error)
                # The failed shell is still open, so the transport can reuse its connection.
                return await self._open_sh()
            finally:
                await uninterrupted(link.abandon())
        except BaseException:
            await uninterrupted(link.abandon())
            raise
        return link

    async def _open_sh(self) -> Link:
        from sandline._builtin.launchers.sh.pool import ShellPool  # which most sandboxes never need

        settings = self._settings
        # A command may have removed the directory since, and another user may have no way to it.
        if self._history.directory or settings.is_other_user:
            settings = dataclasses.replace(settings, directory="/")
        is_first, self._has_tried_sh = not self._has_tried_sh, True
        pool = ShellPool(settings, self._numbers, is_first=is_first)
        try:
            info = await pool.ready()
        except BaseException:
            await uninterrupted(pool.abandon())
            raise
        self._uses_sh, self._history.directory = True, self._history.directory or info.directory
        return pool
