import os
import pty
import signal
import subprocess
import termios

import pytest

import sandline
from tests.support.plugins import SANDLINE, assert_one_line, sandline_cli
from tests.support.processes import is_alive


@pytest.fixture(params=["local", "ssh"])
def on(request):
    target = "local" if request.param == "local" else request.getfixturevalue("server").target()
    return f"--on={target}"


class Terminal:
    """The command line on a real terminal."""

    def __init__(self, *arguments):
        self.master, self.slave = pty.openpty()
        termios.tcsetwinsize(self.master, (30, 100))
        self.modes = termios.tcgetattr(self.slave)
        self.seen = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", SANDLINE, *map(str, arguments)],
            env=os.environ | {"TERM": "xterm"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave),
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def expect(self, text):
        while text not in self.seen:
            self.seen += os.read(self.master, 4096)

    def type(self, text):
        os.write(self.master, text)


def test_version():
    assert sandline_cli("--version").stdout == f"sandline {sandline.__version__}\n".encode()


def test_run_streams_both_ways_and_exits_with_the_commands_status(on):
    data = os.urandom(3 << 20)
    script = 'cat; echo "$A$B$1" >&2; exit 3'
    arguments = ("-e", "A=1", "-e", "B", "--", "sh", "-c", script, "sh", "--on")
    result = sandline_cli("run", on, *arguments, input=data, env={"B": "2"})
    assert (result.returncode, result.stdout == data, result.stderr) == (3, True, b"12--on\n")


def test_closed_descriptors_are_empty_ones():
    result = subprocess.run(["sh", "-c", '"$0" run "cat; echo; exit 3" <&- >&-', SANDLINE])
    assert result.returncode == 3


def test_a_timeout_exits_124_and_keeps_the_output(on):
    result = sandline_cli("run", on, "--timeout", "1", "echo $$; exec sleep 300")
    assert (result.returncode, b"timeout of 1 s" in result.stderr) == (124, True)
    assert not is_alive(result.stdout)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_remote_command(on, number):
    command = [SANDLINE, "run", on, "echo $$; exec sleep 300"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as cli:
        pid = cli.stdout.readline()
        cli.send_signal(number)
        assert (cli.wait(), cli.stderr.read()) == (128 + number, b"")
    assert not is_alive(pid)


def test_a_closed_pipe_is_quiet(on):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([SANDLINE, "run", on, "echo $$; exec yes"], **pipes) as cli:
        pid = cli.stdout.readline()
        cli.stdout.close()
        assert (cli.wait(), cli.stderr.read()) == (141, b"")
    assert not is_alive(pid)


def test_shell_is_raw_follows_resizes_and_restores_the_terminal(on):
    with Terminal("shell", on, "-e", "SHELL=sh") as terminal:
        terminal.type(b"stty size\n")
        terminal.expect(b"30 100")
        assert not termios.tcgetattr(terminal.slave)[3] & termios.ICANON
        termios.tcsetwinsize(terminal.master, (40, 120))
        terminal.type(b'until [ "$(stty size)" = "40 120" ]; do sleep 0.05; done; exit 7\n')
        assert terminal.process.wait() == 7
        assert termios.tcgetattr(terminal.slave) == terminal.modes


def test_put_and_get_copy_files_and_trees_quietly(tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/f").write_text("é")
    (tmp_path / "box").mkdir()
    for command in (
        ("put", "tree", "there"),
        ("put", "tree/sub/f", "there"),
        ("get", "there", "back"),
        ("get", "there/f", "new/"),
    ):
        result = sandline_cli(*command, f"--on=local:{tmp_path}/box", cwd=tmp_path)
        assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert [(tmp_path / n).read_text() for n in ("back/sub/f", "back/f", "new/f")] == ["é"] * 3


def test_put_shows_progress_on_a_terminal_and_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[red]\x1bc").write_bytes(bytes(3 << 20))
    with Terminal("put", "[red]\x1bc", "copy") as terminal:
        terminal.expect(b"1 file, 3,145,728 bytes, verified")
    assert b"MiB" in terminal.seen
    assert b"[red]\\x1bc" in terminal.seen
    assert b"\x1bc" not in terminal.seen


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --on shh://host true", ["'shh'", "did you mean 'ssh'"]),
        ("run --on ssh://127.0.0.1:1?identiy=x true", ["'identiy'", "did you mean 'identity'"]),
        ("run --on ssh://127.0.0.1:1?lease=soon true", ["'lease'", "number"]),
        ("run --on ssh://127.0.0.1:1?config=/dev/null true", ["127.0.0.1:1", "refused", "sshd"]),
        ("run --on local://tmp true", ["local:/dir"]),
        ("run --on local:/no/such true", ["/no/such", "create it"]),
        ("run --cwd /no/such true", ["/no/such", "No such file"]),
        ("run --timout 3 true", ["--timout", "--timeout"]),
        ("run -e SANDLINE_UNSET true", ["SANDLINE_UNSET", "export it"]),
        ("run --timeout nan true", ["--timeout", "positive"]),
        ("get /etc/passwd -", ["sandline run"]),
        ("run", ["COMMAND", "sandline run --help"]),
        ("rnu true", ["'rnu'", "did you mean 'run'"]),
        ("shell", ["terminal", "sandline run"]),
        ("put /no/such x", ["/no/such", "No such file"]),
        ("get /no/such x", ["/no/such", "No such file"]),
    ],
)
def test_a_mistake_gets_one_line_with_its_cause_and_fix(tmp_path, arguments, words):
    assert_one_line(sandline_cli(*arguments.split(), cwd=tmp_path), *words)
    assert os.listdir(tmp_path) == []
