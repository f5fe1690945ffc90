import pytest

from orchestrator.diagnosis.peers import Flow, slow_flows


@pytest.mark.parametrize(
    ("low", "slow"),
    [
        ({(turn, 0) for turn in range(6)} | {(2, 5)}, {(turn, 0) for turn in range(6)}),
        ({(turn, turn + n) for turn in range(6) for n in (0, 2)},) * 2,
    ],
    ids=["one port, and noise beside it", "another pair of ports each time"],
)
def test_a_leaf_accounts_for_low_flows_only_where_no_port_does(low, slow):
    every = [(turn, port) for turn in range(6) for port in range(8)]
    flows = [Flow(turn, (port, "leaf"), (turn, port) in low, 0.005) for turn, port in every]
    assert {every[n] for n in slow_flows(flows)[0]} == slow
