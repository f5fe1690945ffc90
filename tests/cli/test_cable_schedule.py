"""The schedule that `cables --csv` writes, and an installer's as it is read back."""

import csv
import io
import re
from pathlib import Path

import pytest

from orchestrator.checks.cabling import installer
from orchestrator.checks.cabling import installer as cabling_sheet
from orchestrator.checks.cabling.schedule import Wanted
from orchestrator.spec.problems import SpecError
from tests.checks.designs import design, port
from tests.faults.wiring import ETHERNET, HALVES, INFINIBAND, PLANES
from tests.rig import STATIONS

THREE = design("abc")
CABLES = [(node, rail, f"sw{rail}", f"swp{number}") for number, node in enumerate("abc", 1) for rail in (0, 1)]
SCHEDULED = "settings: {cabling: {schedule: cables.csv}}\n"


def sheet(header="node,device,switch,switch port", row="{0},mlx5_{1},{2},{3}"):
    return "".join(f"{line}\n" for line in (header, *(row.format(*cable) for cable in CABLES)))


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "cables.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return installer.load(tmp_path / "cables.csv", THREE)

    return read


@pytest.mark.parametrize(
    "text",
    [
        sheet(),
        "\ufeff" + sheet().replace(",", ";").replace("\n", "\r\n"),
        "Hall 2, cable schedule\n\n" + sheet().replace(",", "\t").replace("\n", "\n\t\t\t\n"),
        sheet("Switch Port,SwitchName,Rail #,HOSTNAME,Length (m)", "{3},{2},{1}.0, {0}.dc.example ,3"),
        sheet("Source Device,Source Port,Source Rack,Dest. Device,Dest. Port,Cable Label", "{2},{3},7,{0},mlx5_{1},L1"),
        sheet("A-End,A Port,Z-End,Z Port", "{0},rail{1},{2},'{3}"),
        sheet("Server,Port,Leaf,Port,Serial No.", "{0},mlx5_{1}:1,{2},{3},n/a"),
        sheet("from,to,to port", "{0}:rail{1},{2},{3}"),
        sheet() + "a,BMC,oob,1\nstore1,mlx5_0,sw0,swp9\nsw0,swp33,spine0,swp1\nTotal: 9 cables\n",
        sheet("node,device,switch,switch port,notes", "{0},mlx5_{1},{2},{3},geprüft").encode("cp1252"),
    ],
)
def test_as_people_save_it(load, text):
    assert load(text) == {port(f"{node}{rail}"): Wanted(switch, socket) for node, rail, switch, socket in CABLES}


@pytest.mark.parametrize(
    ("text", "row", "cause"),
    [
        ("", None, "it is empty"),
        ("node,length\na,3", None, "no row names a column"),
        (sheet().encode("utf-16"), None, "it is UTF-16"),
        (sheet().replace("b,mlx5_1", "bb,mlx5_1"), 5, "'bb' is not a node"),
        (sheet().replace("b,mlx5_1", ",mlx5_1"), 5, "this row has no node"),
        (sheet().replace("b,mlx5_1", "b,mlx5_7"), 5, "'mlx5_7', is none of that node's"),
        (sheet().replace("c,mlx5_1,sw1,swp3\n", ""), None, "no row has the cable of c:rail1"),
        (sheet().replace("b,mlx5_1,sw1", "b,mlx5_1,"), 5, "gives no switch"),
        (sheet().replace("sw1,swp2", "sw1,swp1"), 5, "row 3 also has a cable to sw1 port swp1"),
        (sheet() + "a,mlx5_0,sw1,swp9\n", 8, "row 2 has another cable"),
        (sheet().replace("sw1,swp2", "sw1,1/12/2001"), 5, "is a date"),
        (sheet().replace("sw1,swp2", "sw1,12-Jan"), 5, "is a date"),
        (sheet().replace("sw1,swp2", "c,swp2"), 5, "to the node 'c'"),
        (sheet().replace("sw1,swp2", "sw\x1b[2J,swp2"), 5, "is not a name"),
        (sheet("node,rail,device,switch", "{0},{1},mlx5_0,{2}"), 3, "no port with 'mlx5_0' and rail '1'"),
    ],
)
def test_a_bad_sheet_gives_its_row_and_cause(load, text, row, cause):
    with pytest.raises(SpecError, match=re.escape(cause)) as refusal:
        load(text)
    assert refusal.value.problems[0].line == row


def test_a_huge_file_is_refused(load):
    with pytest.raises(SpecError, match="larger than"):
        load(b"," * (cabling_sheet.MAX_BYTES + 1))


@pytest.fixture
def site(railcheck):
    """Exports an inventory's cables, makes them its schedule, and gives a way to run `cabling`."""

    def set_up(inventory, edit=str):
        Path("fabric.yaml").write_text(inventory)
        Path("cables.csv").write_text(edit(railcheck("cables", "--csv").stdout))
        Path("fabric.yaml").write_text(inventory + SCHEDULED)
        Path("only.yaml").write_text("steps: [{number: 1, check: cabling}]\n")
        return lambda *faults: railcheck("run", "only.yaml", "--sim", "--json", *(f"--fault={f}" for f in faults))

    return set_up


def found(outcome):
    return [(finding["cause"], " ".join(finding["parts"])) for finding in outcome.json["findings"]]


def test_the_export_has_every_cable_once(railcheck):
    Path("fabric.yaml").write_text(f"{ETHERNET}nodes_per_rack: 2\n")
    assert "24 cables" in railcheck("cables", "--csv", "-o", "out.csv").stdout
    rows = list(csv.DictReader(io.StringIO(Path("out.csv").read_text())))
    filled = [{name: value for name, value in row.items() if value and name != "speed_gbps"} for row in rows]
    assert list(filled[9].values()) == ["n5", "2", "1", "1", "mlx5_1", "leaf3", "2"]
    assert filled[-1] == {"switch": "leaf3", "switch_port": "6", "spine": "spine0", "spine_port": "12"}
    assert len({(row["switch"], row["switch_port"]) for row in rows}) == len(rows)


def test_a_label_is_not_a_formula(railcheck):
    Path("fabric.yaml").write_text(f'{STATIONS}rails: [{{label: "=1+1"}}, {{label: B}}]\n')
    assert ",'=1+1," in railcheck("cables", "--csv").stdout


@pytest.mark.parametrize("inventory", [STATIONS, PLANES, HALVES, INFINIBAND], ids=["pair", "planes", "halves", "ib"])
def test_the_export_reads_back(site, inventory):
    assert site(inventory)().exit_status == 0


def test_only_a_schedule_shows_a_swap_within_a_leaf(site):
    outcome = site(ETHERNET)("cables-swapped@n1:rail0=n3:rail0")
    assert (outcome.exit_status, found(outcome)) == (1, [("cables-swapped", "n1:rail0 n3:rail0")])
    assert "n1 mlx5_0 to leaf0 port swp1" in outcome.json["findings"][0]["next"]


def test_serials(site, railcheck):
    site(ETHERNET)
    facts = railcheck("run", "--sim", "--json", "--apply", "--steps", "3").json["facts"]

    def with_serials(text):
        return re.sub(r"(?m)^(n\d),,\d,(\d).*", lambda r: r[0] + facts[f"{r[1]}:rail{r[2]}"]["cable serial"], text)

    run = site(ETHERNET, with_serials)
    assert found(run()) == []
    blind = run("lldp-silent@n1", "lldp-silent@n4", "cables-swapped@n1:rail0")
    assert found(blind) == [("cables-swapped", "n1:rail0 n4:rail0"), ("wiring-unseen", "n1:rail1 n4:rail1")]
    replaced = site(ETHERNET, lambda text: with_serials(text).replace(facts["n2:rail1"]["cable serial"], "OLD1"))()
    assert (replaced.exit_status, found(replaced)) == (0, [("cable-serial-differs", "n2:rail1")])


def test_a_schedule_that_differs_from_the_design_is_what_counts(site):
    def exchanged(text):
        return text.replace("leaf0,1,", "@").replace("leaf2,1,", "leaf0,1,").replace("@", "leaf2,1,")

    run = site(ETHERNET, exchanged)
    assert found(run()) == [("cables-swapped", "n1:rail0 n4:rail0")]
    assert found(run("cables-swapped@n1:rail0")) == [("schedule-off-design", "n1:rail0 n4:rail0")]


def test_a_run_keeps_its_schedule_and_replays_by_it(site, railcheck):
    first = site(ETHERNET)("cables-swapped@n1:rail0=n3:rail0")
    assert first.json["facts"]["n3:rail0"]["scheduled port"] == "3"
    Path("cables.csv").write_text("something else\n")
    assert found(railcheck("run", "--replay", "latest", "--json")) == found(first)
    assert railcheck("run", "--replay", "latest", "-i", "fabric.yaml").exit_status == 2
    Path("cables.csv").unlink()
    assert found(railcheck("run", "--replay", "latest", "--json")) == found(first)


def test_a_bad_schedule_stops_the_run_but_not_the_export(site, railcheck):
    outcome = site(ETHERNET, lambda text: text.replace("n2,", "m2,"))()
    assert (outcome.exit_status, outcome.json["error"]["problems"][0]["line"]) == (2, 4)
    assert not Path("runs").exists()
    assert railcheck("cables", "--csv").exit_status == 0
    assert railcheck("cables", "--csv", "-o", "cables.csv").exit_status == 2
    assert "m2," in Path("cables.csv").read_text()


def test_the_watch_goes_by_the_schedule(site, railcheck):
    site(ETHERNET)
    assert "leaf2 port 3" in railcheck("cables").stdout
    fault = "--fault=cables-swapped@n1:rail0=n3:rail0"
    ports = railcheck("cables", "--watch", "--sim", "--timeout", "0.5", "--json", fault).json["ports"]
    wrong = [(each["name"], each["seen"]["switch_port"]) for each in ports if each["seen"]["state"] != "right"]
    assert wrong == [("n1:rail0", "swp3"), ("n3:rail0", "swp1")]
