"""Starting, feeding and stopping a session's calls, as the client's frames ask."""

from __future__ import annotations

from . import protocol
from .command import Command
from .failure import Failure
from .file_call import FileCall
from .protocol import DONE
from .system import variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .session import Session


def handle(session: Session, kind: int, number: int, payload: bytes) -> None:
    if kind == protocol.RUN:
        session.calls[number] = command = Command(session, number)
        command.start(payload.split(b"\0"))
    elif kind == protocol.FILE:
        _handle_file(session, number, *payload.split(b"\0"))
    elif kind == protocol.KILL:
        _kill(session, int(payload), lambda all_gone: session.confirm(number, all_gone))
    elif kind == protocol.CLOSE:
        session.on_close(number)
    elif kind == protocol.ENVIRONMENT:
        session.environment = variables(payload.split(b"\0"))
    elif kind in (protocol.START_JOB, protocol.LIST_JOBS, protocol.REMOVE_LOST_JOB):
        _handle_job(session, kind, number, payload.split(b"\0"))
    elif kind == protocol.SOCKET:
        _handle_socket(session, number, *payload.decode().split("\0"))
    elif number in session.calls:
        session.calls[number].handle(kind, payload)


def abandon_calls(session: Session, done: Callable[[bool], None]) -> None:
    """Stop every call that is under way. Background processes are left running."""
    _all_of([call.abandon for call in session.calls.values()], done)


def kill_everything(session: Session, done: Callable[[bool], None]) -> None:
    transfers = [call.stop for call in session.calls.values() if isinstance(call, FileCall)]
    _all_of([session.trees.kill_all, *transfers], done)


def _handle_file(session: Session, number: int, user: bytes, name: bytes, *fields: bytes) -> None:
    from . import archives, files  # compiled on first use, so that connecting is faster

    operation = getattr(archives if name.endswith(b"pack") else files, name.decode())
    session.calls[number] = call = FileCall(session, number)
    call.start(operation, user, *fields)


def _handle_job(session: Session, kind: int, number: int, fields: list[bytes]) -> None:
    from . import jobs

    if kind == protocol.START_JOB:
        jobs.start(session, number, fields)
    elif kind == protocol.LIST_JOBS:
        session.send(DONE, number, jobs.listing())
    else:
        jobs.remove_lost(session, fields[0].decode())
        session.send(DONE, number)


def _handle_socket(session: Session, number: int, kind: str, address: str) -> None:
    from . import jobs
    from .ports import Dial, Listener
    from .tunnel import Tunnel

    if kind == "job":
        session.calls[number] = Tunnel(session, number, jobs.connect(address))
    elif kind == "port":
        session.calls[number] = dial = Dial(session, number, int(address))
        dial.start()
    elif kind == "listen":
        session.calls[number] = Listener(session, number, int(address))
    elif isinstance(listener := session.calls.get(int(address)), Listener):
        session.calls[number] = Tunnel(session, number, listener.take())
    else:
        raise Failure("file")


def _kill(session: Session, number: int, done: Callable[[bool], None]) -> None:
    if not number:
        kill_everything(session, done)
    elif number in session.calls:
        session.calls[number].stop(done)
    elif tree := session.trees.get(number):  # what a finished command left
        session.trees.kill([tree], done)
    else:
        done(True)


def _all_of(
    actions: list[Callable[[Callable[[bool], None]], None]], done: Callable[[bool], None]
) -> None:
    """Start the actions, and tell `done` when the last has finished whether all succeeded."""
    outcomes = []

    def note(outcome: bool) -> None:
        outcomes.append(outcome)
        if len(outcomes) > len(actions):
            done(all(outcomes))

    for action in actions:
        action(note)
    note(True)
