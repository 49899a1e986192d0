"""Starting and finding jobs.

Each job has a supervisor, a fork of the launcher that outlives it. The supervisor listens on a Unix
socket that only its account can use, and that is all there is of a job on disk. The 1 in the
socket's name is the version of the protocol in job_supervisor.py. A later release must still speak
it, to reach the jobs that this one started.
"""

from __future__ import annotations

import errno
import os
import stat
import time

from . import system
from .failure import Failure
from .marks import Marks
from .program import Program
from .protocol import DONE, FAILED, pack
from .system import signal, socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .session import Session

_DIRECTORIES = ("/tmp", "/dev/shm")
_PREFIX = ".sandline-job-1-"
_CONNECT_SECONDS = 1
_STARTED = b"."


def start(session: Session, call: int, fields: list[bytes]) -> None:
    from .job_supervisor import Supervisor

    name, max_output, expiry, timeout, *rest = fields
    program, marks = Program(session, rest), _marks(session, name.decode())
    listener, path = _make_socket(name.decode())
    started, report = time.time(), b""
    try:
        environment = program.enter_directory()
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as pipe:
            try:
                if not (pid := os.fork()):
                    try:
                        _leave_launcher(session, keep=(listener.fileno(), writing))
                        supervisor = Supervisor(
                            listener, path, started, int(max_output), float(expiry)
                        )
                        supervisor.start(program, environment, marks, float(timeout))
                        os.write(writing, _STARTED)
                        os.close(writing)
                        supervisor.run()
                    except Failure as failure:
                        os.write(writing, failure.payload)
                    finally:
                        os._exit(0)
            finally:
                os.close(writing)
            session.trees.add_job(pid)
            report = pipe.readall() or Failure("resources", code=errno.ENOMEM).payload
    except OSError as error:
        raise Failure("resources", code=error.errno or 0) from None
    finally:
        os.chdir("/")
        listener.close()
        if report != _STARTED:
            system.remove(path)
    if report == _STARTED:
        session.send(DONE, call, pack(started))
    else:
        session.send(FAILED, call, report)


def _leave_launcher(session: Session, keep: tuple[int, ...]) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    for descriptor in system.open_descriptors():
        if descriptor not in keep:
            os.close(descriptor)
    session.spawner.restore_file_limit()
    # Without the launcher's tag, it is not taken for something that the launcher left.
    system.rename(system.JOB_SUPERVISOR, clear_environment=True)
    system.become_subreaper()


def _marks(session: Session, name: str) -> Marks:
    """They follow from the id, so that the job's processes can be found without its supervisor."""
    limit_tag = 10**11 + int(name, 16) % (8 * 10**11)
    return Marks(f"SANDLINE_{name:0>16}".encode(), limit_tag, session.trees.marks.memory)


def _make_socket(name: str) -> tuple[socket.socket, str]:
    code = 0
    for directory in _DIRECTORIES:
        try:
            return system.private_socket(path := f"{directory}/{_PREFIX}{name}"), path
        except OSError as error:
            code = code or error.errno or 0
    reason = f"A job needs a socket here or in {_DIRECTORIES[1]}: {os.strerror(code)}"
    raise Failure("file", reason, code, _DIRECTORIES[0])


def listing() -> bytes:
    """The id of each of this account's jobs, and when its socket was made."""
    found: list[object] = []
    for directory in _DIRECTORIES:
        try:
            entries = [entry for entry in os.listdir(directory) if entry.startswith(_PREFIX)]
        except OSError:
            continue
        for entry in entries:
            if status := _own(f"{directory}/{entry}"):
                found += (os.fsencode(entry[len(_PREFIX) :]), status.st_mtime)
    return pack(*found)


def remove_lost(session: Session, name: str) -> None:
    from .leftovers import kill_leftovers

    kill_leftovers(_marks(session, name))
    for directory in _DIRECTORIES:
        if _own(path := f"{directory}/{_PREFIX}{name}"):
            system.remove(path)


def connect(name: str) -> socket.socket:
    for directory in _DIRECTORIES:
        if not _own(path := f"{directory}/{_PREFIX}{name}"):
            continue
        try:
            system.require_spare_descriptors()
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
            connection.settimeout(_CONNECT_SECONDS)
            connection.connect(path)
        except FileNotFoundError:
            continue
        except ConnectionRefusedError:
            raise Failure("job-lost") from None
        except OSError as error:
            raise Failure("resources", code=error.errno or errno.EAGAIN) from None
        pid, uid = system.peer(connection)
        if uid == os.geteuid():
            if pid:  # a command may have stopped it
                system.send_signal(pid, signal.SIGCONT)
            return connection
    raise Failure("no-job")


def _own(path: str) -> os.stat_result | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status if stat.S_ISSOCK(status.st_mode) and status.st_uid == os.geteuid() else None
