"""The contract's tests for providers."""

from sandline_contract._provider.combinations import Combinations
from sandline_contract._provider.conversations import Conversations
from sandline_contract._provider.counts import Counts
from sandline_contract._provider.failures import Failures
from sandline_contract._provider.receiving import Receiving
from sandline_contract._provider.replay import Replay
from sandline_contract._provider.replies import Replies
from sandline_contract._provider.settings import Settings
from sandline_contract._provider.varied_replies import VariedReplies


class ProviderContract(
    Replies,
    VariedReplies,
    Receiving,
    Replay,
    Counts,
    Conversations,
    Settings,
    Combinations,
    Failures,
):
    """Subclass this, and supply a `provider` fixture that returns an installed provider's name."""
