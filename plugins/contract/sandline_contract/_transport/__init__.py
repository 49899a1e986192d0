"""The contract's tests for transports."""

from sandline_contract._transport.closing import Closing
from sandline_contract._transport.deadlines import Deadlines
from sandline_contract._transport.disposal import Disposal
from sandline_contract._transport.endurance import Endurance
from sandline_contract._transport.files import Files
from sandline_contract._transport.jobs import Jobs
from sandline_contract._transport.launching import Launching
from sandline_contract._transport.limits import Limits
from sandline_contract._transport.links import Links
from sandline_contract._transport.listings import Listings
from sandline_contract._transport.memory import Memory
from sandline_contract._transport.ports import Ports
from sandline_contract._transport.resuming import Resuming
from sandline_contract._transport.sessions import Sessions
from sandline_contract._transport.signals import Signals
from sandline_contract._transport.snapshots import Snapshots
from sandline_contract._transport.streams import Streams
from sandline_contract._transport.trees import Trees
from sandline_contract._transport.users import Users
from sandline_contract._transport.waiting import Waiting


class TransportContract(
    Streams,
    Waiting,
    Signals,
    Closing,
    Deadlines,
    Limits,
    Memory,
    Launching,
    Users,
    Sessions,
    Files,
    Trees,
    Listings,
    Ports,
    Disposal,
    Snapshots,
    Links,
    Resuming,
    Jobs,
):
    """Subclass this, and supply a `target` fixture that returns a target string or a `Subject`."""


class LongTransportContract(TransportContract, Endurance):
    """The same, with the slow and heavy tests of `sandline certify --long`."""
