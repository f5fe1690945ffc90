"""`init` and the `switch` check over SSH, on ibsim with the real opensm and infiniband-diags."""

from pathlib import Path

import pytest

from tests.lab import namespaces
from tests.lab.infiniband.subnet import PROGRAMS, Subnet
from tests.lab.prerequisites import require

COUNTS = "{nodes_per_leaf: 2, uplinks: 2, spines: 2}"
WIRING = """
  wiring:
    leaf1: {1-2: "n[1-2]:rail0", 5-6: "spine[1-2]:1"}
    leaf2: {1-2: "n[3-4]:rail0", 5-6: "spine[1-2]:2"}
"""
ERRORS = 'PerformanceSet "spine1"[2] PortCounters.SymbolErrorCounter={}'


@pytest.fixture(scope="module")
def subnet(tmp_path_factory):
    require(programs=(*namespaces.PROGRAMS, *PROGRAMS), root=True)
    with namespaces.Network(tmp_path_factory.mktemp("subnet")) as network:
        yield Subnet(network)


@pytest.fixture
def run(railcheck, subnet):
    """`meanwhile` is told to ibsim between the first reading of the switches and the second."""

    def run(switches=WIRING, meanwhile="Version"):
        if switches:
            Path("fabric.yaml").write_text(
                "link_layer: infiniband\nspeed: 200 Gb/s\nrails: [ibsim0]\nnodes: n[1-4]\n"
                f"ssh: {{config: {subnet.network.ssh_config}}}\nswitches: {switches}\n"
            )
        for node in subnet.nodes:
            node.write("/opt/meanwhile", f"#!/bin/sh\n[ ! -e /opt/console ] || /opt/console '{meanwhile}'\n", "755")
        steps = ("check: cabling", "check: command, with: {run: /opt/meanwhile}", "check: switch")
        Path("steps.yaml").write_text("steps:\n" + "".join(f"- {{number: {n}, {s}}}\n" for n, s in enumerate(steps, 1)))
        outcome = railcheck("run", "steps.yaml", "--json")
        return outcome.exit_status, outcome.json["findings"]

    return run


def test_init_drafts_the_subnet_and_it_passes_with_errors_from_before_the_run(railcheck, subnet, run):
    subnet.start()
    subnet.console(ERRORS.format(120))
    drafted = railcheck("init", "n[1-4]", "--ssh-config", subnet.network.ssh_config)
    assert "leaf_names: leaf[1-2]\n  spine_names: spine[1-2]\n" in drafted.stdout
    assert run(None) == (0, [])


@pytest.mark.parametrize("design", [WIRING, COUNTS], ids=["stated", "counted"])
@pytest.mark.parametrize(
    ("rate", "before", "meanwhile", "cause", "words"),
    [
        ("1xHDR", "Version", "Version", "wrong-link-speed", "runs at 50 Gb/s on 1X"),
        ("4xEDR", "Version", "Version", "wrong-link-speed", "runs at 100 Gb/s"),
        ("4xHDR", 'Unlink "leaf2"[5]', "Version", "link-down", "has no link"),
        ("4xHDR", ERRORS.format(120), ERRORS.format(123), "dirty-optic-ber", "SymbolErrorCounter +3"),
    ],
    ids=["narrow", "slow", "pulled", "errors"],
)
def test_a_bad_uplink_is_named_by_both_ends(subnet, run, design, rate, before, meanwhile, cause, words):
    subnet.start({("leaf2", 5): rate})
    subnet.console(before)
    status, (finding,) = run(design, meanwhile)
    leaf = "leaf2" if design == WIRING else "leaf1"
    assert (status, finding["cause"], finding["parts"]) == (1, cause, [f"{leaf}:uplink0"])
    assert "from leaf2 port 5 to spine1 port 2" in finding["summary"]
    assert words in finding["summary"]


def test_a_counter_that_has_stopped_is_no_pass(subnet, run):
    subnet.start()
    subnet.console(ERRORS.format(65535))
    status, (finding,) = run()
    assert (status, finding["cause"]) == (3, "counters-full")


@pytest.mark.parametrize("had_one", [False, True], ids=["never", "stopped"])
def test_without_a_subnet_manager_there_is_no_pass_and_no_cable_is_blamed(subnet, run, had_one):
    subnet.start(manager=had_one)
    subnet.stop_manager()
    status, (finding,) = run()
    assert (status, finding["cause"]) == (3, "ib-sm-or-pkey")
