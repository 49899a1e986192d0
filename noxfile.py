"""`nox -s tests` is the ordinary suite, and `nox -l` lists all. .ci/run names CI's sessions."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

import nox
from packaging.requirements import Requirement
from packaging.version import Version

nox.needs_version = ">=2025.2"
nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_existing_virtualenvs = True
nox.options.error_on_missing_interpreters = True
# uv installs no bytecode. If Python cannot save any, each process that a test starts compiles anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

PROJECT = nox.project.load_toml("pyproject.toml")
PLUGINS = sorted(path.parent.name for path in Path("plugins").glob("*/pyproject.toml"))
# Each of these brings a hundred packages, so it has an environment of its own.
HARNESSES = ["harbor", "inspect"]
ADAPTERS = ["deepagents", "mcp", "pydantic_ai"]  # which share one
LIGHT = [name for name in PLUGINS if name not in HARNESSES + ADAPTERS]
# Much of the suite waits on other processes, so it pays to have more workers than cores.
PARALLEL = ["-n", "3", "--dist", "worksteal"]
# CI runs some sessions two at a time, and each of their workers is slow to import its frameworks.
PAIRED = ["-n", "2", "--dist", "worksteal"]
LAYERS = ["plugin | sync", "cli", "_connect", "_builtin", "_sandbox | _models", "_core"]
SHARED = Path(".nox/shared").resolve()

# A session that needs no environment of its own runs its programs with `run`.
in_shared = functools.partial(nox.session, venv_backend="none", requires=["shared"])


def run(session: nox.Session, program: str, *arguments: str, **env: str) -> None:
    session.run(SHARED / "bin" / program, *arguments, env=env)


def install(
    session: nox.Session, *groups: str, plugins: list[str] = LIGHT, pins: Iterable[str] = ()
) -> None:
    editable = [f"--editable=./plugins/{name}" for name in plugins]
    tools = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--editable=.", *editable, *tools, *pins)


def npm_install(session: nox.Session, name: str, package: str) -> str:
    """Return the directory of the modules."""
    prefix = Path(".nox", f"npm-{name}").resolve()
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", f"--prefix={prefix}"]
    session.run("npm", "install", *flags, package, external=True)
    return f"{prefix}/node_modules"


def install_gemini_cli(session: nox.Session) -> str:
    modules = npm_install(session, "gemini-cli", "@google/gemini-cli@0.72.0")
    return f"{modules}/@google/gemini-cli/bundle/gemini.js"


def source(plugin: str) -> str:
    return f"plugins/{plugin}/sandline_{plugin}"


def checks(directory: str) -> list[str]:
    """Tests that the ordinary suite leaves out, because they belong to another session."""
    return sorted(map(str, Path("tests", directory).glob("check_*.py")))


@nox.session
def shared(session: nox.Session) -> None:
    """Install the environment that most other sessions use."""
    install(session, "test", "lint", "packaging")


@in_shared()
def lint(session: nox.Session) -> None:
    """Ruff, shellcheck and the import rules."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    scripts = [*Path("kernel").rglob("*.sh"), *Path("plugins").rglob("*.sh")]
    run(session, "shellcheck", *map(str, scripts), ".ci/install", ".ci/run")
    (rules := SHARED / "import-rules.ini").write_text(import_rules())
    path = ":".join(f"plugins/{name}" for name in HARNESSES + ADAPTERS)
    run(session, "lint-imports", "--no-cache", str(rules), PYTHONPATH=path)


def import_rules() -> str:
    """Generated from the tree, so that it covers each new plugin and private module."""
    kernel = Path("kernel/sandline")
    private = [f"sandline.{path.stem}" for path in kernel.glob("_[a-z]*")]
    private_cli = [f"sandline.cli.{path.stem}" for path in kernel.glob("cli/_[a-z]*")]
    plugins = [f"sandline_{name}" for name in PLUGINS]
    vendors = ["anthropic", "asyncssh", "daytona", "google", "openai", "ptyprocess", "ray"]

    def forbid(sources: list[str], forbidden: list[str]) -> dict[str, object]:
        modules = {"source_modules": sources, "forbidden_modules": forbidden}
        return {"type": "forbidden", "allow_indirect_imports": True, **modules}

    layers = {"type": "layers", "containers": "sandline", "layers": LAYERS, "exhaustive": True}
    below_the_top = [*private, *(f"{name}.**" for name in [*private, "sandline.cli"])]
    below_the_top.remove("sandline._connect.**")
    rules = {
        "Imports point down the kernel's layers": layers,
        "No layer imports the top-level package": forbid(below_the_top, ["sandline"])
        | {"as_packages": False},
        "The kernel has no circle": {"type": "acyclic_siblings", "ancestors": "sandline"},
        "The kernel imports no plugin and no vendor SDK": forbid(["sandline"], plugins + vendors),
        "Only the command line imports click and rich": forbid(private, ["click", "rich"]),
        "Plugins import only the kernel's public names": forbid(plugins, private + private_cli),
    }
    sections = {f"importlinter:contract:{name}": {"name": name} | rules[name] for name in rules}
    sections["importlinter"] = {
        "root_packages": ["sandline", *plugins],
        "include_external_packages": True,
    }
    return "".join(
        f"[{section}]\n" + "".join(f"{key} = {ini_value(value)}\n" for key, value in keys.items())
        for section, keys in sections.items()
    )


def ini_value(value: object) -> object:
    return "".join(f"\n  {item}" for item in value) if isinstance(value, list) else value


@in_shared()
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    run(session, "mypy", "kernel/sandline", *map(source, LIGHT), "tests/sync/typed_use.py")


@in_shared()
def tests(session: nox.Session) -> None:
    """The ordinary suite."""
    run(session, "pytest", *(session.posargs or PARALLEL))


@nox.session(python=["3.12", "3.13"])
def pythons(session: nox.Session) -> None:
    """The ordinary suite on later Pythons."""
    install(session, "test")
    session.run("pytest", *(session.posargs or PARALLEL))


@in_shared()
def slow(session: nox.Session) -> None:
    """Containers, volume tests, and the contract on further transports, servers and shells."""
    run(session, "pytest", "-m", "slow and not matrix", *(session.posargs or [*PARALLEL, "-n4"]))


@in_shared()
def matrix(session: nox.Session) -> None:
    """The rest of the contract on every server, account, shell and engine, and full volumes."""
    run(session, "pytest", "-m", "matrix", *(session.posargs or PARALLEL))


@nox.session
def daytona_0x(session: nox.Session) -> None:
    """The Daytona plugin on its SDK's last 0.x release, which cannot share an environment."""
    install(session, "test", plugins=["contract", "daytona_pty", "ssh"])
    session.install("daytona<1")
    files = [
        f"tests/daytona_pty/test_{name}.py"
        for name in ("sandboxes", "new_sandboxes", "saving", "exactness")
    ]
    session.run("pytest", *files, *(session.posargs or PAIRED))


@in_shared()
def gemini_cli(session: nox.Session) -> None:
    """The real Gemini CLI as an ACP agent, against the scripted endpoint. Needs Node.js 20."""
    program = install_gemini_cli(session)
    run(session, "pytest", "tests/acp/check_gemini_cli.py", *session.posargs, GEMINI_CLI=program)


@in_shared()
def codex(session: nox.Session) -> None:
    """The real Codex adapter as an ACP agent, against an endpoint that fails. Needs Node.js 20."""
    modules = npm_install(session, "codex", "@agentclientprotocol/codex-acp@2.13.0")
    run(session, "pytest", "tests/acp/check_codex.py", *session.posargs, CODEX_MODULES=modules)


@nox.session
def llama_cpp(session: nox.Session) -> None:
    """A small real model on llama.cpp. Needs `llama-server` on the PATH, and fetches the model."""
    install(session, "test", plugins=["agent", "anthropic", "contract", "openai", "ssh"])
    session.install("gguf", "huggingface_hub", "ml_dtypes", "safetensors")
    session.run("pytest", "--timeout=600", *checks("openai"), *session.posargs)


@nox.session
def inspect(session: nox.Session) -> None:
    """Inspect's own sandbox checks and real evals, and strict mypy on the plugin."""
    harness(session, "inspect", "inspect-ai==0.3.298")  # its self_check is not public


@nox.session(python="3.12")
def harbor(session: nox.Session) -> None:
    """Real Harbor trials, and strict mypy on the plugin."""
    harness(session, "harbor")


def harness(session: nox.Session, name: str, *pins: str) -> None:
    plugins = ["container", "contract", "daytona_pty", "namespace", "ssh", name]
    plugins += ["acp", "agent"] if name == "harbor" else []  # for the traces that it validates
    install(session, "test", "lint", plugins=plugins, pins=pins)
    session.run("mypy", source(name))
    session.run("pytest", *checks(name), *(session.posargs or PAIRED))


@nox.session
def adapters(session: nox.Session) -> None:
    """The frameworks' own suites, real agents and MCP clients, and strict mypy on the adapters."""
    plugins = ["agent", "container", "contract", "namespace", "ssh", *ADAPTERS]
    install(session, "test", "lint", "adapters", plugins=plugins)
    session.run("mypy", *map(source, ADAPTERS))
    tests = [path for name in (*ADAPTERS, "mini_swe_agent") for path in checks(name)]
    env = {"GEMINI_CLI": install_gemini_cli(session)}
    session.run("pytest", *tests, *(session.posargs or PAIRED), env=env)


@nox.session
def ray(session: nox.Session) -> None:
    """Batches on Ray, with a worker node killed."""
    plugins = ["anthropic", "container", "contract", "namespace", "openai", "ssh"]
    install(session, "test", plugins=plugins)
    session.install("--editable=./plugins/agent[ray]")
    session.run("pytest", *checks("batch"), *session.posargs)


@in_shared()
def soak(session: nox.Session) -> None:
    """Mixed operations under faults, and crowds. `-- full` adds volume and the timings."""
    full = session.posargs == ["full"]
    names = ["oracle", "soak", "crowds", "memory", *["scaling"] * full]
    files = [f"tests/soak/check_{name}.py" for name in names]
    env = {"SOAK_OPERATIONS": "100000", "SOAK_CROWDS": "full"} if full else {}
    run(session, "pytest", "-s", "--show-capture=no", *files, **env)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Coverage-guided fuzzing of our parsers. `-- SECONDS` runs each for that long."""
    install(session, "test")
    session.install("atheris")
    session.run("python", "-m", "tests.fuzz", *session.posargs)


@in_shared()
def packaging(session: nox.Session) -> None:
    """Build every distribution, and use it from a clean environment outside the checkout."""
    run(session, "pytest", "--timeout=1200", *checks("packaging"), *(session.posargs or PAIRED))


@nox.session
@nox.parametrize("plugin", ["ssh", "gemini"], ids=["ssh", "gemini"])
def lower_bounds(session: nox.Session, plugin: str) -> None:
    """Tests on the oldest dependencies that we declare. Gemini's SDK needs a newer pydantic."""
    bounds = oldest_allowed(Path(), Path("plugins", plugin))
    # What the tests use. OpenAI's SDK needs a newer httpx2 than Gemini's oldest.
    others = ["daytona_pty", "namespace", "openai"] if plugin == "ssh" else [plugin]
    plugins = ["contract", "ssh", *others]
    install(session, "test", plugins=plugins, pins=[f"{n}=={v}" for n, v in bounds.items()])
    script = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
    found = session.run("python", "-c", script, *bounds, silent=True, stderr=None)
    if found and list(map(Version, found.split())) != list(bounds.values()):
        session.error(f"wanted {bounds}, but got {found}")
    folders = ["kernel", "ssh", "serve"] if plugin == "ssh" else [plugin]
    once = ["-m", "not slow and not variant"]  # variants change nothing on the client
    once.append("--ignore=tests/kernel/builtin/test_local_contract.py")  # the SSH one covers it
    # These need every provider at once, which the oldest versions do not allow.
    for name in ("features", "linear_work", "markup", "overflow"):
        once.append(f"--ignore=tests/kernel/models/test_{name}.py")
    session.run("pytest", *(f"tests/{f}" for f in folders), *once, *(session.posargs or PAIRED))


def oldest_allowed(*directories: Path) -> dict[str, Version]:
    """For each outside dependency of these distributions, the highest of its `>=` bounds."""
    bounds = [
        (requirement.name, Version(bound.version))
        for directory in directories
        for line in nox.project.load_toml(directory / "pyproject.toml")["project"]["dependencies"]
        for requirement in [Requirement(line)]
        for bound in requirement.specifier
        if bound.operator == ">=" and not requirement.name.startswith("sandline")
    ]
    return dict(sorted(bounds))


@in_shared()
def certificates(session: nox.Session) -> None:
    """Certify our plugins, into build/certificates, and rewrite the manual's table of them."""
    run(session, "python", "-m", "tests.contract.certificates", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Time Sandline beside its peers."""
    install(session, "test", "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(python="3.12")
def bench_harnesses(session: nox.Session) -> None:
    """Time Sandline beside Harbor's and Inspect's own Docker environments."""
    install(session, "test", plugins=["container", "contract", "harbor", "inspect"])
    session.run("python", "-m", "benchmarks.harnesses")
