"""A model that does as its prompt says, and batches that ask it."""

import json
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager

from sandline_agent import read_results, read_trace
from sandline_agent._batch.cli import batch
from tests.support.chat import OpenAI
from tests.support.gemini import KEY, Raw, failure
from tests.support.plugins import SANDLINE

PRICES = "--prices", "input=2,output=10"


class Obedient(OpenAI):
    """Runs a prompt as a command and then says Done, unless `replies` has another answer to it."""

    def __init__(self):
        super().__init__()
        self.started, self.restarts = [], threading.Semaphore(0)
        self._open, self._held = threading.Event(), threading.Semaphore(0)
        self._open.set()
        self.replies = {
            "refuse": failure(400, "No"),
            "hang": Raw(hang=True),
            "ramble": self.says("On and", "length"),
            "loop": self.calls(shell={"command": "touch made"}),
        }

    @contextmanager
    def holding(self, requests):
        """Enter once that many requests wait, and answer them on leaving."""
        self._open.clear()
        try:
            assert all(self._held.acquire(timeout=300) for _ in range(requests))
            yield
        finally:
            self._open.set()

    def answer(self, request):
        first, *later = request.body["messages"]
        if not later:
            if first["content"] in self.started:
                self.restarts.release()
            self.started.append(first["content"])
        if not self._open.is_set():
            self._held.release()
            self._open.wait()
        usual = self.says("Done") if later else self.calls(shell={"command": first["content"]})
        reply = self.replies.get(first["content"], usual)
        return reply if isinstance(reply, Raw) else Raw(json.dumps(reply).encode())


class Rig:
    def __init__(self, directory, endpoint, target):
        self.endpoint = endpoint
        self.file = directory / "tasks.jsonl"
        self.output = directory / "tasks.results"
        self.results = self.output / "results.jsonl"
        self.target = target
        self.model = f"openai:gpt-4o?base_url={endpoint.url}&api_key={KEY}"

    def write(self, **tasks):
        """Each task is a prompt, or its fields."""
        fields = {n: {"prompt": t} if isinstance(t, str) else t for n, t in tasks.items()}
        self.file.write_text("".join(json.dumps({"id": n} | t) + "\n" for n, t in fields.items()))

    def arguments(self, *more):
        return [str(self.file), "--on", self.target, "--model", self.model, *map(str, more)]

    def run(self, *more):
        """In this process, which saves importing the SDK again. Returns the exit status."""
        return batch.main(self.arguments(*more), standalone_mode=False)

    def start(self, *more, **settings):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([SANDLINE, "batch", *self.arguments(*more)], **pipes | settings)

    def finish(self, *more, **settings):
        with self.start(*more, **settings) as process:
            out, err = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    @property
    def rows(self):
        return {row.id: row for row in read_results(self.output)}

    @property
    def verdicts(self):
        return {name: (row.status, row.score) for name, row in self.rows.items()}

    def write_many(self, number):
        """Every fourth task gets a wrong answer."""
        (self.file.parent / "check.sh").write_text("cmp expected answer\n")
        self.write(
            **{
                f"sum/{n}": {
                    "prompt": f"echo $(($(cat number) + {1 if n % 4 else 2})) >>answer # {n}",
                    "files": {"number": {"text": f"{n}"}},
                    "check_files": {"expected": {"text": f"{n + 1}\n"}, "check.sh": "check.sh"},
                    "check": "sh check.sh",
                }
                for n in range(number)
            }
        )

    def assert_all_are_there(self, number):
        assert len(self.results.read_text().splitlines()) == number
        assert self.verdicts == {f"sum/{n}": ("completed", bool(n % 4)) for n in range(number)}
        for name, row in self.rows.items():
            start, *_, end = read_trace(self.output / row.trace)
            assert start.prompt.endswith(f"# {name.removeprefix('sum/')}")
            assert (end.status, end.usage, end.cost) == (row.status, row.usage, row.cost)

    def started_again(self):
        """The ids of those among `write_many`'s tasks that the model was given more than once."""
        counts = Counter(self.endpoint.started)
        return {f"sum/{prompt.split()[-1]}" for prompt, times in counts.items() if times > 1}


def wait_for_row(process, number):
    assert any(line.startswith(f"[{number}/") for line in process.stderr)
