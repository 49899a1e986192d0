"""The docs' examples run, and their lists match the code."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sandline._builtin.launchers.sh.supervisor import TOOLS
from tests.contract import certificates
from tests.support.plugins import install

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "plugins/*/README.md")
    for path in ROOT.glob(pattern)
)
RUN_HERE = ["docs/guide.md", "docs/outages.md", "plugins/gemini/README.md"]
# How many of a page's Python examples a test elsewhere runs, and which test.
RUN_ELSEWHERE = {
    "README.md": (1, "container/test_container_docs.py"),
    "docs/acp.md": (1, "acp/test_acp.py"),
    "docs/adapters.md": (3, "support/adapters.py"),  # and pydantic_ai/check_agent.py
    "docs/agents.md": (2, "agent/test_safeguards.py"),
    "docs/batch.md": (1, "batch/test_scores.py"),
    "docs/containers.md": (2, "container/test_container_docs.py"),
    "docs/daytona.md": (1, "daytona_pty/test_sandboxes.py"),
    "docs/exec.md": (1, "exec/test_places.py"),
    "docs/inspect.md": (1, "inspect/check_eval.py"),
    "docs/namespace.md": (2, "namespace/test_namespace_docs.py"),
    "docs/plugins.md": (3, "test_docs.py"),  # and kernel/builtin/test_polled.py
    "docs/providers.md": (3, "openai/test_requests.py"),
    "docs/serve.md": (1, "serve/test_admission.py"),
    "docs/workspace.md": (4, "test_workspace_docs.py"),
    "docs/snapshots.md": (1, "namespace/test_namespace_snapshots.py"),
    "plugins/anthropic/README.md": (1, "openai/test_requests.py"),
    "plugins/openai/README.md": (1, "openai/test_requests.py"),
}


def examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def commands(page):
    text = "".join(examples(page, "sh")).replace("\\\n", "").replace(".venv/bin/", "")
    return re.split(r"\n| && ", text)[:-1]


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def test_every_python_example_is_claimed_by_a_test():
    counts = {page: len(examples(page)) for page in PAGES if page not in RUN_HERE}
    claimed = {page: count for page, (count, _) in RUN_ELSEWHERE.items()}
    assert {page: count for page, count in counts.items() if count} == claimed
    for page, (_, test) in RUN_ELSEWHERE.items():
        assert page in (ROOT / "tests" / test).read_text()


def test_no_example_hides_under_another_language():
    for page in PAGES:
        openings = re.findall(r"^( *```.*)", (ROOT / page).read_text(), re.M)[::2]
        assert set(openings) <= {f"```{n}" for n in ("python", "sh", "text", "toml", "jsonl")}, page


def test_relative_links_and_anchors_resolve():
    for page in (ROOT / name for name in PAGES):
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page}: {link}"


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(code, id=f"{page}-{number}")
        for page in RUN_HERE
        for number, code in enumerate(examples(page))
    ],
)
def test_an_example_runs(example, tmp_path):
    program = f"""
import asyncio, sandline
pending = eval(compile({example!r}, "example", "exec", {ast.PyCF_ALLOW_TOP_LEVEL_AWAIT}))
if pending:
    asyncio.run(pending)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_walk_through_shows_the_example_transport_and_its_tests_run(tmp_path):
    transport, _, tests = examples("docs/plugins.md")
    assert transport == (ROOT / "examples/transport/sandline_nice.py").read_text()
    install(tmp_path, "nice", {"transports": "nice = nice"}, nice=transport, test_nice=tests)
    subprocess.run([sys.executable, "-m", "pytest", "-k", "S2"], cwd=tmp_path, check=True)


def test_the_table_of_certificates_has_every_plugin_and_guarantee():
    guarantees, _, rest = (ROOT / "docs/contract.md").read_text().partition("## Certifying")
    table = rest.partition("<!-- table -->")[2]
    rows = r"(?m)^\| ([B-Z]\d) \|"  # A is for the agent loop, which has no certificate
    assert sorted(re.findall(rows, table)) == sorted(re.findall(rows, guarantees))
    assert re.findall(r"\w+", table.strip().splitlines()[0]) == list(certificates.CANDIDATES)


def test_the_listed_tools_are_those_that_the_launcher_asks_for():
    assert f"\n{TOOLS}\n" in (ROOT / "docs/targets.md").read_text()
