"""Loads the sample replies that a provider supplies for the suite."""

from importlib.metadata import entry_points

from sandline import PluginError, normalize_step
from sandline.plugin import Sample, Samples
from sandline_contract._provider.scenarios import SCENARIOS


def provider_module(provider: str) -> object:
    # This raises a clear error if the plugin is missing, broken or installed twice.
    normalize_step(provider, {})
    (entry,) = entry_points(group="sandline.providers", name=provider)
    return entry.load()


def provider_samples(provider: str) -> list[Samples]:
    if not (samples := list(getattr(provider_module(provider), "contract_samples", list)())):
        raise PluginError(f"the {provider} plugin has no sample replies; add contract_samples()")
    return samples


def sample_for(samples: Samples, scenario: str) -> Sample:
    sample, needs = samples.replies.get(scenario), SCENARIOS[scenario]
    assert sample, f"the samples {samples.name!r} lack the scenario {scenario!r}"
    assert sample.body is not None or not needs.whole, f"the sample {scenario!r} has no body"
    assert sample.stream or not needs.streamed, f"the sample {scenario!r} has no stream"
    return sample
