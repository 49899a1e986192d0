"""A link on which every connection breaks, at a random offset in a random direction."""

from sandline_contract import FaultProxy

_SILENCES = 0.15
_FIRST, _LAST = 200, 6_000_000
"""Offsets are spread evenly over the orders of magnitude between these."""


class UnreliableLink(FaultProxy):
    """Once `dice` is set, it counts each fault in `faults`."""

    dice = faults = None

    def _accept(self):
        client = super()._accept()
        if dice := self.dice:
            end, direction = dice.choice([(client, "up"), (client.peer, "down")])
            offset = round(_FIRST * (_LAST / _FIRST) ** dice.random())
            self._plant(end, offset, "silence" if dice.random() < _SILENCES else "cut", direction)
        return client

    def _plant(self, end, offset, kind, direction):
        forward = end.data_received

        def count_down(data):
            nonlocal offset
            if len(data) <= offset:
                offset -= len(data)
                return forward(data)
            if offset:
                forward(data[:offset])
            del end.data_received
            self.faults[f"resumed {kind} {direction}"] += 1
            if kind == "cut":
                return end.abort()
            # Each socket still closes when the other does, as a TCP keepalive would have it.
            end.data_received = end.peer.data_received = lambda data: None
            return None

        end.data_received = count_down
