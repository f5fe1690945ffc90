"""`report --part`: all about one part, and nothing about the other nodes."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from orchestrator.record import identity
from orchestrator.sim.tools.nvidia_smi import GpuClient, GpuHealth
from orchestrator.store import files
from orchestrator.store.runs import Runs
from orchestrator.views.vendor.masking import Mask
from orchestrator.views.vendor.scope import find

SECRET = "SECRET02bbbbbbbbbbbb"
SIXTEEN = f"platform: hgx-h100\nnodes: hall[01-16]\ntools: {{env: {{SLURM_JWT: {SECRET}}}}}\n"
SWITCHES = "nodes_per_leaf: 8, uplinks: 8, spines: 4"
READ = ["check: access", "check: preflight", "check: link", "check: cabling", "check: gpu-health", "check: counters"]
H100 = "platform: hgx-h100\nlink_layer: infiniband\nnodes: [n1, n2]\n"


def archive(railcheck, part, run="latest"):
    outcome = railcheck("report", run, "--part", part, "-o", "part.zip")
    assert (outcome.exit_status, outcome.stderr) == (0, "")
    with zipfile.ZipFile("part.zip") as file:
        assert file.namelist() == ["README.txt", "commands.txt", "history.csv", "part.json"]
        return {name: file.read(name).decode() for name in file.namelist()}


def marks_by_node(fabric):
    """All that tells each node from the others, taken from the simulator's model and from the record."""
    facts, marks = identity.facts_of(fabric.runs.find("latest").record()), {}
    for name, host in fabric.transport._world.hosts.items():
        own = marks[name] = {name, *(gpu.uuid for gpu in host.gpus)}
        own |= {str(cidr.ip) for each in host.interfaces.values() if each.name != "docker0" for cidr in each.addresses}
        own |= {each.mac for each in host.interfaces.values()}
        own |= {form for port in host.ports for form in (port.guid, port.guid.replace(":", "").lstrip("0"))}
        of_node = (each for part, each in facts.items() if part.partition(":")[0] == name)
        own |= {value for each in of_node for fact, value in identity.known(each).items() if "serial" in fact}
    return marks


def named(marks, texts):
    text = "\n".join(texts.values())
    assert SECRET not in text and "hall[" not in text
    found = ((node, mark) for node, own in marks.items() for mark in own if mark in text)
    return {node for node, mark in found if re.search(rf"{re.escape(mark)}(?![0-9a-f])", text)}


def test_sixteen_nodes_on_infiniband(rig, railcheck):
    inventory = f"{SIXTEEN}link_layer: infiniband\nswitches: {{{SWITCHES}}}\n"
    faults = ["dirty-optic-ber@hall03:rail2", "dirty-optic-ber@leaf11:uplink2", "ecc-uncorrected@hall09:gpu3"]
    faults += ["nccl-socket-fallback@hall05", *(f"clock-skew@hall{n}={n}" for n in (11, 12, 13))]
    fabric = rig(*faults, inventory=inventory)
    loads = ["check: nccl, with: {collectives: [all_reduce]}", "check: switch, with: {most_loads: 0}", "check: clock"]
    record = fabric.run([*READ[:4], *loads, *READ[4:]])
    marks = marks_by_node(fabric)
    for part, shown in {
        "hall03:rail2": ("dirty-optic-ber", "leaf2 port 3", "mlxlink -d", '"hall03 mlx5_4"', "nic serial  "),
        "hall09:gpu3": ("ecc-uncorrected", "nvidia-smi -q -x", record.facts["hall09:gpu3"]["gpu serial"]),
        "hall05": ("nccl-socket-fallback", "mpirun", "NET/Socket", record.facts["hall05"]["chassis serial"]),
        "hall12": ("clock-skew",),
        "leaf11:uplink2": ("dirty-optic-ber", "leaf11 port 11  to  spine2 port 23", "port 11: [Symbol"),
        "leaf11": ("iblinkinfo", "<other node>"),
        "spine2": ("leaf11 port 11",),
    }.items():
        texts = archive(railcheck, part)
        assert named(marks, texts) == {part.partition(":")[0]} & marks.keys(), part
        assert [each for each in shown if each not in texts["README.txt"] + texts["commands.txt"]] == [], part
        assert Path("part.zip").stat().st_size < 100_000


@pytest.mark.parametrize("system", ["cumulus", "eos", "sonic"])
def test_sixteen_nodes_on_ethernet(rig, railcheck, system):
    inventory = f"{SIXTEEN}switches: {{{SWITCHES}, os: {system}}}\nrails: 1\n"
    fabric = rig("slow-path@hall03:rail0=80%", "fec-mismatch@leaf1:uplink2", inventory=inventory)
    record = fabric.run([*READ[:4], "check: write-bw", "check: switch, with: {most_loads: 0}"])
    marks, seen = marks_by_node(fabric), {cable.part: cable.ends for cable in record.cables}
    texts = archive(railcheck, "hall03:rail0")
    partners = json.loads(texts["part.json"])["partners"]
    assert 0 < len(partners) < 6 and named(marks, texts) == {"hall03", *partners}
    assert f"on {partners[0]}," in texts["commands.txt"] and str(seen["hall03:rail0"][0]) in texts["README.txt"]
    texts = archive(railcheck, "leaf1:uplink2")
    assert named(marks, texts) == set()
    assert all(f"on {end.switch}," in texts["commands.txt"] for end in seen["leaf1:uplink2"])
    assert not re.search(rf"{seen['leaf1:uplink7'][0].port}\b", texts["commands.txt"])
    texts = archive(railcheck, "leaf0")
    assert named(marks, texts) == set()
    assert json.loads(texts["part.json"])["identity"]["leaf0"]["chassis serial"].startswith("MT2412X")


def test_a_direct_cable_has_both_ends_and_a_secret_that_the_first_release_stored_stays_behind(rig, railcheck):
    inventory = f"platform: dgx-station-gb300\nnodes: [n1, n2]\ntools: {{env: {{SLURM_JWT: {SECRET}}}}}\n"
    fabric = rig("slow-path@n1:rail1", inventory=inventory)
    record = fabric.run([*READ, "check: write-bw"])
    for path in (fabric.runs.find("latest").directory / name for name in ("fabric.json", "evidence.jsonl")):
        text = path.read_text()
        assert "<hidden $SLURM_JWT of tools.env>" in text
        files.replace(path, text.replace("<hidden $SLURM_JWT of tools.env>", SECRET))
    texts, serial = archive(railcheck, "n1:rail1"), record.facts["n2:rail1"]["cable serial"]
    assert re.search(rf"n1 .* \(serial {serial}\)  to  n2 .* \(serial {serial}\)", texts["README.txt"])
    assert "ib_write_bw" in texts["commands.txt"] and SECRET not in "".join(texts.values())


def test_a_gpu_that_is_lost_keeps_its_serial_and_its_history_shows_the_swap(rig, railcheck):
    runs = [rig(*faults, inventory=H100).run(READ) for faults in ([], ["part-replaced@n1:gpu3"], ["xid@n1:gpu3=79"])]
    old, new, unread = (run.facts["n1:gpu3"]["gpu serial"] for run in runs)
    report = railcheck("report", "latest", "--part", "n1:gpu3", "--json").json
    assert (unread, report["identity"]["n1:gpu3"]["gpu serial"]) == ("unknown", new)
    assert report["identity_from"] == {"n1:gpu3": runs[1].run_id}
    story = [(run["replaced"], run["findings"]) for run in report["history"]]
    assert story == [([], []), ([f"n1:gpu3 was replaced ({old} -> {new})"], []), ([], ["xid"])]
    assert any("Xid" in command["stdout"] for command in report["commands"])


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("gpu10:gpu1 and gpu1:gpu10", "gpu10:gpu1 and <other node>:gpu10"),
        ("srun -w gpu[1-2,10] -H gpu1:8,gpu2:8,gpu10:8", "srun -w <other nodes> -H <other nodes>,gpu10:8"),
        ("gpu[1-2]:gpu[0-7]", "<other nodes>:gpu[0-7]"),
        ("GPU2.example.org", "<other node>.example.org"),
        ("from 203.0.113.9: fe80::1b:21ff:fe00:9%eth0", "from <withheld>: <withheld>%eth0"),
        ("GID: 00:00:00:00:00:00:00:00:00:00:255:255:203:00:113:09", "GID: <withheld>"),
        ("::ffff:203.0.113.9 0x21b210300000203 001b.2100.0203", "<withheld> <withheld> <withheld>"),
        *((same, same) for same in ("0000:1b:00.0 at 02:11:07", "96.00.74.00.01 rail[0-7] 127.0.0.1")),
    ],
)
def test_the_mask(rig, text, masked):
    fabric = rig(inventory="platform: generic\ngpus: 2\nnodes: [gpu1, gpu2, gpu10]\n")
    assert Mask(find("gpu10", fabric.run(READ[:1]), fabric.fabric), [])(text) == masked


def test_the_programs_on_a_gpu_are_withheld(rig, railcheck):
    fabric = rig(inventory=H100)
    job = GpuClient(77, "C", "/home/ada/merger/bin/serve --key=hunter22 a,b", 9000)
    fabric.transport._world.hosts["n1"].compute_gpus[0].state(GpuHealth).clients.append(job)
    record = fabric.run([*READ[:2], "check: nvbandwidth", "check: gpu-health"])
    assert "hunter22" in record.model_dump_json()
    text = "\n".join(archive(railcheck, "n1:gpu0").values())
    assert "<process_name><withheld>" in text and not re.search("hunter22|merger", text)


def test_what_a_node_says_cannot_move_a_cursor_or_forge_a_line(rig, railcheck):
    fabric = rig(inventory=H100)
    record = fabric.run(READ[:3])
    record.facts["n1"]["chassis model"] = "../../x\x1b[2J\nFINDINGS"
    fabric.runs.find("latest").save(record)
    page = archive(railcheck, "n1")["README.txt"]
    assert "../../x\\x1b[2J FINDINGS" in page and "\nFINDINGS" not in page


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--part", "n1:gpu9"], "has no part 'n1:gpu9'. The nearest are n1:gpu"),
        (["--part", "N2:Rail3"], "The nearest are n2:rail3"),
        (["--part", ""], "Its parts include n1, n1:rail0"),
        (["--part", "n1", "-o", "n1.html"], "ends in .zip"),
        (["-o", "n1.zip"], "Say which with --part"),
    ],
)
def test_refusals(rig, railcheck, arguments, said):
    rig(inventory=H100).run(READ[:1])
    outcome = railcheck("report", "latest", *arguments)
    assert (outcome.exit_status, said in outcome.stderr, list(Path().glob("n1.*"))) == (2, True, [])


@pytest.mark.parametrize("folder", ["1", "1/cluster"])
def test_a_released_run(railcheck, folder):
    shutil.copytree(Path(__file__).parents[1] / "formats" / folder / "runs", "runs")
    run = Runs(Path("runs")).all()[0]
    finding = next(each for each in run.record().findings if each.parts)
    texts = archive(railcheck, finding.parts[0], run.id)
    assert finding.cause in texts["README.txt"].splitlines()[0] and "\n$ " in texts["commands.txt"]
