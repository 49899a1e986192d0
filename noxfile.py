"""`nox -s tests` is the ordinary suite, `nox -t ci` the other checks, and `nox -l` lists all."""

import tomllib
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_existing_virtualenvs = True

PROJECT = tomllib.loads(Path("pyproject.toml").read_text())
PLUGINS = sorted(path.parent for path in Path("plugins").glob("*/pyproject.toml"))
PACKAGES = [f"sandline_{plugin.name}" for plugin in PLUGINS]
# Much of the suite waits on other processes, so it pays to have more workers than cores.
PARALLEL = ["-n", "3", "--dist", "worksteal"]


def install(session: nox.Session, *groups: str, plugins: list[Path] = PLUGINS) -> None:
    editable = [word for path in [".", *plugins] for word in ("-e", f"./{path}")]
    session.install(*editable, *nox.project.dependency_groups(PROJECT, *groups))


@nox.session(tags=["ci"])
def lint(session: nox.Session) -> None:
    """Ruff, shellcheck and the import rules."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    scripts = [*Path("kernel").rglob("*.sh"), *Path("plugins").rglob("*.sh"), Path(".ci/run")]
    session.run("shellcheck", *map(str, scripts))
    rules = Path(session.create_tmp(), "import-rules.ini")
    rules.write_text(import_rules())
    session.run("lint-imports", "--no-cache", "--config", str(rules))


def import_rules() -> str:
    """Made from the tree, so that a new plugin or private module is covered unasked."""
    kernel = Path("kernel/sandline")
    private = [f"sandline.{path.stem}" for path in kernel.glob("_[a-z]*")]
    private += [f"sandline.cli.{path.stem}" for path in kernel.glob("cli/_[a-z]*")]
    core = [name for name in private if not name.startswith("sandline.cli")]
    vendors = ["anthropic", "asyncssh", "daytona", "google", "openai", "ptyprocess"]
    rules = {
        "The kernel imports no plugin and no vendor SDK": (["sandline"], PACKAGES + vendors),
        "Only the command line imports click and rich": (core, ["click", "rich", "sandline.cli"]),
        "Plugins import only the kernel's public names": (PACKAGES, private),
    }

    def listed(names: list[str]) -> str:
        return "".join(f"\n  {name}" for name in names)

    text = "[importlinter]\ninclude_external_packages = True\n"
    text += f"root_packages = {listed(['sandline', *PACKAGES])}\n"
    for number, (name, (sources, forbidden)) in enumerate(rules.items()):
        text += f"[importlinter:contract:{number}]\nname = {name}\ntype = forbidden\n"
        text += "allow_indirect_imports = True\n"
        text += f"source_modules = {listed(sources)}\nforbidden_modules = {listed(forbidden)}\n"
    return text


@nox.session(tags=["ci"])
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    install(session, "lint")
    sources = [f"{plugin}/{package}" for plugin, package in zip(PLUGINS, PACKAGES, strict=True)]
    session.run("mypy", "kernel/sandline", *sources)


@nox.session
def tests(session: nox.Session) -> None:
    """The ordinary suite."""
    install(session, "test")
    session.run("pytest", *(session.posargs or PARALLEL))


@nox.session(tags=["ci"])
def slow(session: nox.Session) -> None:
    """Volume tests, and the contract on further servers, accounts and shells."""
    install(session, "test")
    session.run("pytest", "-m", "slow", *(session.posargs or ["-n", "2", "--dist", "worksteal"]))


@nox.session(tags=["ci"])
def daytona_0x(session: nox.Session) -> None:
    """The Daytona plugin on its SDK's last 0.x release, which cannot share an environment."""
    plugins = [Path("plugins", name) for name in ("contract", "daytona_pty", "ssh")]
    install(session, "test", plugins=plugins)
    session.install("daytona<1")
    files = [f"tests/daytona_pty/test_{name}.py" for name in ("sandboxes", "exactness")]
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
def packaging(session: nox.Session) -> None:
    """Build every distribution, and use it from a clean environment outside the checkout."""
    install(session, "test", plugins=[Path("plugins/ssh"), Path("plugins/contract")])
    session.install("build")
    checks = map(str, sorted(Path("tests/packaging").glob("check_*.py")))
    session.run("pytest", "--timeout=1200", *checks, *session.posargs)


@nox.session
def certificates(session: nox.Session) -> None:
    """Certify each of our plugins, and rewrite the docs' table of them."""
    install(session, "test")
    session.run("python", "-m", "tests.contract.certificates", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Time Sandline beside its peers."""
    install(session, "test")
    session.run("python", "-m", "benchmarks", *session.posargs)
