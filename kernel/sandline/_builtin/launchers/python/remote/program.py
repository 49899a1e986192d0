"""What the client asks to have run, as a command or as a job."""

from __future__ import annotations

import os

from .system import variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .session import Session


class Program:
    """The fields are: user, directory, number of variables, variables..., argv..."""

    def __init__(self, session: Session, fields: list[bytes]) -> None:
        user, self._directory, count, *words = fields
        self.account = session.account(user)
        self.argv = words[int(count) :]
        self._variables = variables(words[: int(count)])
        self._session = session

    def enter_directory(self) -> dict[bytes, bytes]:
        """Change to the program's directory, and return its environment."""
        account = self.account
        environment = {**self._session.environment, **(account.variables if account else {})}
        self._session.enter(self._directory, account)
        environment.pop(b"OLDPWD", None)
        environment[b"PWD"] = os.readlink(b"/proc/self/cwd")
        environment.update(self._variables)
        return environment
