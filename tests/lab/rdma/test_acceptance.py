"""From guests fresh from the box to a verdict, and back to how they were."""

import json

import pytest

from tests.lab.rdma.command import ANY_SPEED, eventually, findings, results

A, B = "station-a", "station-b"
PORTS = [f"{node}:rail{rail}" for node in (A, B) for rail in (0, 1)]
UP_TO_ROCE = ("--steps", "1-6")


def state(lab):
    """Each interface's flags, MTU and addresses, and the netplan files."""

    def of(node):
        links, *netplan = lab.sh(node, "ip -j address show; ls /etc/netplan").splitlines()
        return netplan, {
            link["ifname"]: (link["flags"], link["mtu"], [f"{a['local']}/{a['prefixlen']}" for a in link["addr_info"]])
            for link in json.loads(links)
        }

    return {node: of(node) for node in lab.nodes}


def settings(changes):
    return sorted((change["port"]["node"], change["netdev"], change["setting"], change["after"]) for change in changes)


def manager_states(lab, node):
    states = dict(line.split(":") for line in lab.sh(node, "nmcli -t -f DEVICE,STATE device status").splitlines())
    return [states[lab.netdev(rail)] for rail in lab.rails]


def judged(record):
    kept = ("subject", "metric", "status", "value", "parts")
    results = [[result[name] for name in kept] for step in record["steps"] for result in step["results"]]
    return record["verdict"], findings(record), results, record["facts"]


@pytest.mark.gate
def test_fresh_guests_are_set_up_accepted_saved_as_a_baseline_put_back_and_replayed(lab, railcheck):
    fresh = state(lab)
    written = railcheck("init", A, B, "--ssh-config", lab.ssh_config, "--force")
    assert written["platform"] == "generic"
    railcheck.inventory.write_text(railcheck.inventory.read_text() + ANY_SPEED)
    railcheck("plan")

    looked = railcheck("run", exits=1)
    assert {cause for cause, _ in findings(looked)} == {"unconfigured"}
    assert all("--apply" in finding["next"] for finding in looked["findings"])
    assert looked["changes"] == [] and state(lab) == fresh

    accepted = railcheck("run", "--apply")
    assert (accepted["verdict"], accepted["simulated"]) == ("pass", False)
    assert settings(accepted["changes"]) == settings(looked["pending_changes"])
    # A ping that a busy machine answers late earns a warning, and is sent again.
    assert [result["value"] for result in results(accepted, "jumbo-ping")] == [0] * 4
    for check in ("write-bw", "write-lat"):
        assert [result["status"] for result in results(accepted, check)] == ["pass"] * 4
    assert [lab.processes(node) for node in lab.nodes] == [[], []]
    set_up = state(lab)
    for node in lab.nodes:
        for rail in lab.rails:
            flags, mtu, addresses = set_up[node][1][lab.netdev(rail)]
            assert "UP" in flags and mtu == 9000 and f"{lab.address(node, rail)}/24" in addresses

    railcheck("baseline", "save", "latest")
    (saved,) = railcheck("baseline", "list")["baselines"]
    assert (saved["runs"], saved["simulated"]) == ([accepted["run_id"]], False)

    assert railcheck("run", "--apply", *UP_TO_ROCE)["changes"] == []
    assert state(lab) == set_up

    assert railcheck("revert", "latest")["run_id"] == accepted["run_id"]
    assert state(lab) == fresh

    for original, exits in ((looked, 1), (accepted, 0)):
        again = railcheck("run", "--replay", original["run_id"], exits=exits)
        assert judged(again) == judged(original)
        assert (again["replay_of"], again["simulated"], again["changes"]) == (original["run_id"], False, [])


def test_revert_after_a_kill_half_way_restores_what_was_there(lab, railcheck):
    lab.sh(A, "ip link set eth1 mtu 2000 && ip address add 172.31.0.1/24 dev eth1")
    lab.sh(B, "ip address add 192.168.101.77/24 dev eth2")
    before = state(lab)
    with railcheck.started("run", "--apply"):
        assert eventually(lambda: any(line["change"]["setting"] == "mtu" for line in railcheck.lines("changes.jsonl")))
    assert state(lab) != before
    assert railcheck("revert", "latest")["reverted"]
    assert state(lab) == before


@pytest.mark.gate
def test_persist_writes_what_netplan_accepts_and_revert_removes_it(lab, railcheck):
    fresh = state(lab)
    playbook = railcheck.playbook("check: link", "check: addressing")
    (finding,) = railcheck("run", playbook, "--apply", "--persist", exits=3)["findings"]
    assert "does not run systemd" in finding["summary"]
    lab.pose_as_systemd()
    railcheck("run", playbook, "--apply", "--persist")
    generated = lab.sh(B, "netplan generate && cat /run/systemd/network/*eth2.network")
    assert f"Address={lab.address(B, 1)}/24" in generated and "MTUBytes=9000" in generated
    assert railcheck("run", playbook, "--apply", "--persist")["changes"] == []
    railcheck("revert", "--all")
    assert state(lab) == fresh


def test_ports_are_taken_from_network_manager_and_given_back(lab, railcheck):
    lab.start_network_manager(A)
    # Down and up again with NetworkManager's IPv6 settings, this port has no link-local address to ask from.
    lab.sh(A, "nmcli device set eth2 managed no && ip link set eth2 down && ip link set eth2 up")
    record = railcheck("run", "--apply", *UP_TO_ROCE)
    assert manager_states(lab, A) == ["unmanaged", "unmanaged"]
    assert {result["subject"]: result["status"] for result in results(record, "cabling")} == dict.fromkeys(
        PORTS, "pass"
    )
    railcheck("revert", "latest")
    assert [found == "unmanaged" for found in manager_states(lab, A)] == [False, True]
    assert lab.sh(A, "ip -o -4 address show to 192.168.0.0/16; cat /sys/class/net/eth[12]/mtu").split() == ["1500"] * 2


def test_a_working_profile_in_another_subnet_keeps_its_address(lab, railcheck):
    lab.start_network_manager(A)
    profile = "type ethernet ifname eth1 con-name site ip4 192.168.77.1/24"
    lab.sh(A, f"nmcli connection add save no {profile} && nmcli connection up site")
    railcheck("run", "--apply", "--steps", "1-7")
    held = state(lab)[A][1]["eth1"][2]
    assert {"192.168.77.1/24", f"{lab.address(A, 0)}/24"} <= set(held)
    assert manager_states(lab, A) == ["connected", "unmanaged"]
    railcheck("revert", "latest")
    assert "192.168.77.1/24" in state(lab)[A][1]["eth1"][2]


def test_the_default_limit_fails_soft_roce_and_shows_both_figures(configured, railcheck):
    railcheck.inventory.write_text(configured.inventory())
    railcheck.only_rail0()
    record = railcheck("run", railcheck.playbook("check: write-bw, with: {seconds: 2}"), exits=1)
    assert findings(record) == [("below-limit", [f"{A}:rail0", f"{B}:rail0"])]
    measured = results(record, "write-bw")
    assert [(result["status"], result["unit"], result["limit"]["min"]) for result in measured] == [
        ("fail", "Gb/s", 360)
    ] * 2
    assert all(0 < result["value"] < 360 for result in measured)
    assert "360 Gb/s" in record["findings"][0]["summary"]
