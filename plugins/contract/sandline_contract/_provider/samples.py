"""Loads the sample replies that a provider supplies for the suite."""

from importlib.metadata import entry_points

from sandline import PluginError, normalize_step
from sandline.plugin import Samples


def provider_samples(provider: str) -> list[Samples]:
    # This raises a clear error if the plugin is missing, broken or installed twice.
    normalize_step(provider, {})
    (entry,) = entry_points(group="sandline.providers", name=provider)
    if not (samples := list(getattr(entry.load(), "contract_samples", list)())):
        raise PluginError(f"the {provider} plugin has no sample replies; add contract_samples()")
    return samples
