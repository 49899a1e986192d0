"""`nox -s tests` is the ordinary suite, `nox -t ci` the other checks, and `nox -l` lists all."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

import nox
from packaging.requirements import Requirement
from packaging.version import Version

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_existing_virtualenvs = True
nox.options.error_on_missing_interpreters = True

PROJECT = tomllib.loads(Path("pyproject.toml").read_text())
PLUGINS = sorted(path.parent.name for path in Path("plugins").glob("*/pyproject.toml"))
# Each of these brings a hundred packages, so it has a session of its own.
HARNESSES = ["harbor", "inspect"]
LIGHT = [name for name in PLUGINS if name not in HARNESSES]
# Much of the suite waits on other processes, so it pays to have more workers than cores.
PARALLEL = ["-n", "3", "--dist", "worksteal"]


def install(
    session: nox.Session, *groups: str, plugins: list[str] = LIGHT, pins: Iterable[str] = ()
) -> None:
    editable = [f"--editable=./plugins/{name}" for name in plugins]
    tools = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--editable=.", *editable, *tools, *pins)


def source(plugin: str) -> str:
    return f"plugins/{plugin}/sandline_{plugin}"


def checks(directory: str) -> list[str]:
    """Tests that the ordinary suite leaves out, since they need a session's environment."""
    return sorted(map(str, Path("tests", directory).glob("check_*.py")))


@nox.session(tags=["ci"])
def lint(session: nox.Session) -> None:
    """Ruff, shellcheck and the import rules."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    scripts = [
        *Path("kernel").rglob("*.sh"),
        *Path("plugins").rglob("*.sh"),
        ".ci/install",
        ".ci/run",
    ]
    session.run("shellcheck", *map(str, scripts))
    rules = Path(session.create_tmp(), "import-rules.ini")
    rules.write_text(import_rules())
    env = {"PYTHONPATH": ":".join(["kernel", *(f"plugins/{name}" for name in PLUGINS)])}
    session.run("lint-imports", "--no-cache", "--config", str(rules), env=env)


def import_rules() -> str:
    """Made from the tree, so that a new plugin or private module is covered unasked."""
    kernel = Path("kernel/sandline")
    private = [f"sandline.{path.stem}" for path in kernel.glob("_[a-z]*")]
    private += [f"sandline.cli.{path.stem}" for path in kernel.glob("cli/_[a-z]*")]
    core = [name for name in private if not name.startswith("sandline.cli")]
    packages = [f"sandline_{name}" for name in PLUGINS]
    vendors = ["anthropic", "asyncssh", "daytona", "google", "openai", "ptyprocess", "ray"]
    rules = {
        "The kernel imports no plugin and no vendor SDK": (["sandline"], packages + vendors),
        "Only the command line imports click and rich": (core, ["click", "rich", "sandline.cli"]),
        "Plugins import only the kernel's public names": (packages, private),
    }

    def listed(names: list[str]) -> str:
        return "".join(f"\n  {name}" for name in names)

    text = "[importlinter]\ninclude_external_packages = True\n"
    text += f"root_packages = {listed(['sandline', *packages])}\n"
    for number, (name, (sources, forbidden)) in enumerate(rules.items()):
        text += f"[importlinter:contract:{number}]\nname = {name}\ntype = forbidden\n"
        text += "allow_indirect_imports = True\n"
        text += f"source_modules = {listed(sources)}\nforbidden_modules = {listed(forbidden)}\n"
    return text


@nox.session(tags=["ci"])
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    install(session, "lint")
    session.run("mypy", "kernel/sandline", *map(source, LIGHT), "tests/sync/typed_use.py")


@nox.session
def tests(session: nox.Session) -> None:
    """The ordinary suite."""
    install(session, "test")
    session.run("pytest", *(session.posargs or PARALLEL))


@nox.session(python=["3.12", "3.13"])
def pythons(session: nox.Session) -> None:
    """The ordinary suite on later Pythons."""
    tests(session)


@nox.session(tags=["ci"])
def slow(session: nox.Session) -> None:
    """Volume tests, and the contract on further servers, accounts and shells."""
    install(session, "test")
    session.run("pytest", "-m", "slow", *(session.posargs or ["-n", "2", "--dist", "worksteal"]))


@nox.session(tags=["ci"])
def daytona_0x(session: nox.Session) -> None:
    """The Daytona plugin on its SDK's last 0.x release, which cannot share an environment."""
    install(session, "test", plugins=["contract", "daytona_pty", "ssh"])
    session.install("daytona<1")
    files = [
        f"tests/daytona_pty/test_{name}.py" for name in ("sandboxes", "new_sandboxes", "exactness")
    ]
    session.run("pytest", *files, *session.posargs)


@nox.session(tags=["ci"])
def gemini_cli(session: nox.Session) -> None:
    """The real Gemini CLI as an ACP agent, against the scripted endpoint. Needs Node.js 20."""
    install(session, "test")
    prefix = Path(session.create_tmp()).resolve()
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", f"--prefix={prefix}"]
    session.run("npm", "install", *flags, "@google/gemini-cli@0.72.0", external=True)
    env = {"GEMINI_CLI": f"{prefix}/node_modules/@google/gemini-cli/bundle/gemini.js"}
    session.run("pytest", "tests/acp/check_gemini_cli.py", *session.posargs, env=env)


@nox.session(tags=["ci"])
def inspect(session: nox.Session) -> None:
    """Inspect's own sandbox checks and real evals, and strict mypy on the plugin."""
    harness(session, "inspect", "inspect-ai==0.3.298")  # its self_check is not public


@nox.session(tags=["ci"], python="3.12")
def harbor(session: nox.Session) -> None:
    """Real Harbor trials, and strict mypy on the plugin."""
    harness(session, "harbor")


def harness(session: nox.Session, name: str, *pins: str) -> None:
    plugins = ["container", "contract", "daytona_pty", "namespace", "ssh", name]
    install(session, "test", "lint", plugins=plugins, pins=pins)
    session.run("mypy", source(name))
    session.run("pytest", *checks(name), *session.posargs)


@nox.session(tags=["ci"])
def ray(session: nox.Session) -> None:
    """Batches on Ray, with a worker node killed."""
    plugins = ["anthropic", "container", "contract", "namespace", "openai", "ssh"]
    install(session, "test", plugins=plugins)
    session.install("--editable=./plugins/agent[ray]")
    session.run("pytest", *checks("batch"), *session.posargs)


@nox.session(tags=["ci"])
def soak(session: nox.Session) -> None:
    """Mixed operations under faults, and crowds. `-- full` adds volume and the timings."""
    install(session, "test")
    full = session.posargs == ["full"]
    names = ["oracle", "soak", "crowds", "memory", *["scaling"] * full]
    files = [f"tests/soak/check_{name}.py" for name in names]
    env = {"SOAK_OPERATIONS": "10000"} if full else {}
    session.run("pytest", "-s", "--show-capture=no", *files, env=env)


@nox.session(tags=["ci"])
def fuzz(session: nox.Session) -> None:
    """Coverage-guided fuzzing of our parsers. `-- SECONDS` runs each for that long."""
    install(session, "test")
    session.install("atheris")
    session.run("python", "-m", "tests.fuzz", *session.posargs)


@nox.session(tags=["ci"])
def packaging(session: nox.Session) -> None:
    """Build every distribution, and use it from a clean environment outside the checkout."""
    install(session, "test", plugins=["anthropic", "contract", "daytona_pty", "openai", "ssh"])
    session.install("uv", *PROJECT["build-system"]["requires"])
    two = ["-n", "2", "--dist", "worksteal"]
    session.run("pytest", "--timeout=1200", *checks("packaging"), *(session.posargs or two))


@nox.session(tags=["ci"])
@nox.parametrize("plugin", ["ssh", "gemini"], ids=["ssh", "gemini"])
def lower_bounds(session: nox.Session, plugin: str) -> None:
    """Tests on the oldest dependencies that we declare. Gemini's SDK needs a newer pydantic."""
    bounds = oldest_allowed(Path(), Path("plugins", plugin))
    # What the tests use. OpenAI's SDK needs a newer httpx2 than Gemini's oldest.
    plugins = ["contract", "ssh", *(["namespace", "openai"] if plugin == "ssh" else [plugin])]
    install(session, "test", plugins=plugins, pins=[f"{n}=={v}" for n, v in bounds.items()])
    script = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
    found = session.run("python", "-c", script, *bounds, silent=True, stderr=None)
    if found and list(map(Version, found.split())) != list(bounds.values()):
        session.error(f"wanted {bounds}, but got {found}")
    folders = ["kernel", "ssh", "serve"] if plugin == "ssh" else [plugin]
    # The contract runs over SSH once. Its other accounts and tools vary only the far side.
    once = ["-k", "not (TestOpenSSHWithOtherTools or (TestOpenSSH and root-dash))"]
    session.run("pytest", *(f"tests/{f}" for f in folders), *once, *(session.posargs or PARALLEL))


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


@nox.session
def certificates(session: nox.Session) -> None:
    """Certify each of our plugins, and rewrite the docs' table of them."""
    install(session, "test")
    session.run("python", "-m", "tests.contract.certificates", *session.posargs)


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
