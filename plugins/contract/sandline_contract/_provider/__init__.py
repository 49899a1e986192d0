"""The contract's tests for providers."""

from sandline_contract._provider.replay import Replay
from sandline_contract._provider.replies import Replies


class ProviderContract(Replies, Replay):
    """Subclass this, and supply a `provider` fixture that returns an installed provider's name."""
