"""One certification: checks that the plugin is usable, runs the tests, builds the certificate."""

import asyncio
import secrets
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import entry_points, version
from typing import Literal

import click

import sandline
from sandline.plugin import Target, uninterrupted
from sandline_contract import LongTransportContract, ProviderContract, TransportContract
from sandline_contract._certify import privacy
from sandline_contract._certify.certificate import CONTRACT_VERSION, Certificate, Kind, Tier
from sandline_contract._certify.judging import guarantee_of, is_certified, judge, required_tests
from sandline_contract._certify.running import run_tests
from sandline_contract._certify.table import table
from sandline_contract._certify.verdicts import requirements, unmet, verdict
from sandline_contract._rig import SCRATCH_NAME


class Candidate:
    """The target or provider to certify."""

    def __init__(
        self, target: str | None, provider: str | None, via: str | None, tier: Tier
    ) -> None:
        self.target, self.via, self.tier = target, via, tier
        self.launcher: Literal["python", "sh"] | None = None
        self.capabilities: frozenset[str] = frozenset()
        self.kind: Kind = "provider" if target is None else "transport"
        self.name = (provider or "") if target is None else Target.parse(target)[0].scheme
        transports = LongTransportContract if tier == "long" else TransportContract
        self.suite: type = ProviderContract if target is None else transports
        self.secrets = privacy.secrets_of(target, via)

    async def reach(self, script: str | None = None, *arguments: str) -> None:
        """Load the provider, or connect to the target and run `script`. Raise if that fails."""
        if self.target is None:
            sandline.normalize_step(self.name, {})
            return
        async with sandline.connect(self.target, via=self.via) as box:
            self.launcher, self.capabilities = box.launcher, box.capabilities
            if script:
                await box.run(["sh", "-c", script, "sh", *arguments])


async def certify(
    candidate: Candidate, only: tuple[str, ...], require: tuple[str, ...], timeout: int
) -> Certificate:
    every_test = required_tests(candidate.suite)
    tests = _choose(every_test, only)
    required = requirements(require, dict.fromkeys(map(guarantee_of, every_test)))
    await _check_reachable(timeout, candidate)
    scratch_prefix = f"{SCRATCH_NAME}{secrets.token_hex(4)}-"
    job = {
        **{name: getattr(candidate, name) for name in ("kind", "name", "target", "via")},
        "timeout": timeout,
        "scratch_prefix": scratch_prefix,
    }
    checks = {}
    try:
        with _progress(len(tests)) as on_start:
            checks = await run_tests(job, candidate.suite, tests, on_start)
    finally:
        if candidate.target and not (checks and all(c.status != "failed" for c in checks.values())):
            await uninterrupted(_remove_scratch(candidate, scratch_prefix))

    for test, check in checks.items():
        checks[test] = check.model_copy(
            update={"detail": privacy.hide(check.detail, candidate.secrets)}
        )
    guarantees = judge(candidate.suite, checks)
    (entry,) = entry_points(group=f"sandline.{candidate.kind}s", name=candidate.name)
    assert entry.dist
    problems = unmet(required, candidate.capabilities, guarantees)
    return Certificate(
        certified=is_certified(guarantees) and not problems,
        kind=candidate.kind,
        name=candidate.name,
        distribution=entry.dist.name,
        plugin_version=entry.dist.version,
        kernel_version=sandline.__version__,
        suite_version=version("sandline-contract"),
        contract_version=CONTRACT_VERSION,
        issued=datetime.now(UTC).replace(microsecond=0),
        tier=candidate.tier,
        launcher=candidate.launcher,
        capabilities=tuple(sorted(candidate.capabilities)),
        required=required,
        unmet=problems,
        guarantees=guarantees,
    )


def report(candidate: Candidate, certificate: Certificate, only: tuple[str, ...]) -> str:
    # The target may hold a secret, so the command to rerun a test shows a placeholder.
    subject = "TARGET" if candidate.target else f"--provider {candidate.name}"
    subject += " --long" * (candidate.tier == "long")
    chosen = {guarantee_of(test) for test in _choose(required_tests(candidate.suite), only)}
    shown = [guarantee for guarantee in certificate.guarantees if guarantee.id in chosen]
    conditions = [f"Contract {certificate.contract_version}", f"{certificate.tier} tier"]
    conditions += [f"{certificate.launcher} launcher"] if certificate.launcher else []
    reasons = [f"{problem}, and was required" for problem in certificate.unmet]
    reasons += ["--only ran a part of it"] if only and not certificate.certified else []
    said = verdict(True, certificate.guarantees) if certificate.certified else "NOT certified"
    outcome = "; ".join([said, *reasons])
    plugin = f"{candidate.name} ({certificate.distribution} {certificate.plugin_version})"
    return (
        table(shown, lambda test: f"sandline certify {subject} --only {shlex.quote(test)}")
        + f"\n\n{', '.join(conditions)}.\n{plugin} is {outcome}."
    )


def _choose(tests: list[str], only: tuple[str, ...]) -> list[str]:
    chosen = set()
    for name in only:
        matches = {test for test in tests if name == test or name.upper() == guarantee_of(test)}
        if not matches:
            known = " ".join(dict.fromkeys(map(guarantee_of, tests)))
            raise sandline.InvalidRequest(
                f"--only takes a test's name (with --long if it is of that tier) "
                f"or one of {known}: {name!r}"
            )
        chosen |= matches
    return [test for test in tests if test in chosen or not only]


async def _check_reachable(seconds: int, candidate: Candidate) -> None:
    try:
        await asyncio.wait_for(candidate.reach(), max(seconds, 60))
    except TimeoutError:
        raise sandline.ConnectFailed(
            "connecting hung; try `sandline run --on TARGET true`"
        ) from None
    except sandline.SandlineError as error:
        raise sandline.ConnectFailed(privacy.hide(str(error), candidate.secrets)) from None
    except Exception as error:  # a plugin under test may raise anything
        message = privacy.hide(f"{type(error).__name__}: {error}", candidate.secrets)
        raise sandline.PluginError(
            f"the {candidate.name} plugin crashed ({message}); fix it"
        ) from error


async def _remove_scratch(candidate: Candidate, prefix: str) -> None:
    """Remove the scratch directories of tests that were killed before they could clean up."""
    script = (
        'for d in "${TMPDIR:-/tmp}/$1"*; do [ -d "$d" ] && chmod -R u+rwx "$d"; rm -rf "$d"; done'
    )
    try:
        await asyncio.wait_for(candidate.reach(script, prefix), 30)
    except Exception as error:  # a plugin under test may raise anything
        message = privacy.hide(repr(error), candidate.secrets)
        click.echo(
            f"sandline: could not remove {prefix}* from the sandbox's TMPDIR or /tmp: {message}",
            err=True,
        )


@contextmanager
def _progress(total: int) -> Iterator[Callable[[str], None]]:
    """Show a progress bar if stderr is a terminal. Otherwise print a line for each guarantee."""
    seen: list[str] = []
    hidden = not sys.stderr.isatty()
    with click.progressbar(length=total, file=sys.stderr, hidden=hidden, show_eta=False) as bar:

        def on_start(test: str) -> None:
            bar.label = guarantee_of(test)
            bar.update(1)
            if hidden and guarantee_of(test) not in map(guarantee_of, seen):
                click.echo(f"checking {guarantee_of(test)} ({len(seen)}/{total})", err=True)
            seen.append(test)

        yield on_start
