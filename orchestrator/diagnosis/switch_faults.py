"""What a fault that a switch shows accounts for, of all that the nodes saw."""

from collections.abc import Sequence

from orchestrator.lists import grouped
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, node_of, within
from orchestrator.record.run import Record
from orchestrator.topology.parts import Part

# The nodes' names for a loss somewhere between them.
_SEEN_FROM_NODES = {causes.BAD_LEAF_SPINE, causes.SLOW_UPLINK, causes.OVERSUBSCRIPTION, causes.ECMP_COLLISION}
_SAME_THING = {
    causes.MTU_SWITCH_BLACKHOLE: causes.MTU_SWITCH_BLACKHOLE,
    causes.WRONG_ROCE_MODE: causes.PFC_ECN_MISMATCH,
}
# With fewer nodes, a leaf borrows senders from across the spines.
_OWN_SENDERS = 3
_OF_A_CABLE = {causes.DIRTY_OPTIC_BER, causes.LINK_FLAP, causes.WRONG_LINK_SPEED, causes.MODULE_OVERHEAT}


class Reach:
    """Which traffic went through which switches."""

    def __init__(self, record: Record) -> None:
        self._switches = {switch.name: switch for switch in record.switches}
        # A result may be of a whole rail, whose planes have a leaf each.
        ports = ((port, switch.name) for switch in record.switches for port in switch.ports)
        self._leaves = grouped((part, leaf) for port, leaf in ports for part in within(port)[:-1])
        self._above = {switch.name: self._all_above(switch.name) for switch in record.switches}

    def _all_above(self, name: str) -> set[str]:
        above = self._switches[name].above
        return set(above).union(*map(self._all_above, above))

    def accounts_for(self, fault: Problem, result: Result) -> bool:
        """Whether a fault of a switch or an uplink is in the way of a test, and could have done what that shows."""
        seen = result.problem
        assert seen
        # A node's own settings are read and not measured, and are wrong whatever the switch has.
        read_off = seen.cause == causes.PFC_ECN_MISMATCH and result.value is None
        renamed = seen.cause in _SEEN_FROM_NODES or (seen.cause == _SAME_THING.get(fault.cause) and not read_off)
        if not (renamed or (seen.cause.symptom and seen.cause != causes.SWITCH_UNREAD)):
            return False
        leaves = {leaf for part in result.parts for leaf in self._leaves.get(part, ())}
        named = {node_of(part) for part in seen.parts if Part(part).kind == "uplinks" or part in self._switches}
        return any(self._through(Part(part), result, leaves, named) for part in fault.parts)

    def _through(self, part: Part, result: Result, leaves: set[str], named: set[str]) -> bool:
        if part.device not in self._switches:
            return False
        if part.kind == "device" and part in (*leaves, *named):
            return True
        under = {
            name for name, own in self._switches.items() if own.ports and part.device in (name, *self._above[name])
        }
        beside = {leaf for leaf in leaves if any(self._above[leaf] & self._above[own] for own in under)}
        if len(result.parts) == 1 and beside:
            # A port's total or its counters do not say who its partners were.
            nodes = {node_of(port) for leaf in beside for port in self._switches[leaf].ports}
            return len(nodes) < _OWN_SENDERS or result.unit != "Gb/s"
        spines = set().union(*(self._above[leaf] for leaf in under))
        return (len(beside) > 1 and not beside.isdisjoint(under)) or (not leaves and not named.isdisjoint(spines))


def switch_ends(record: Record, lead: Problem, parts: Sequence[str]) -> list[str]:
    """Where the far end of a node's bad cable is."""
    ends = (cable.ends[0] for cable in record.cables if cable.part in parts and len(cable.ends) == 1)
    return [f"Its cable ends at {end}." for end in ends] if lead.cause in _OF_A_CABLE and len(parts) == 1 else []
