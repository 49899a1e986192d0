"""The provider half of the contract."""

from sandline_contract._provider.replay import Replay
from sandline_contract._provider.replies import Replies


class ProviderContract(Replies, Replay):
    """Inherit this and supply a `provider` fixture: the name of an installed provider."""
