"""An installer's rows for the cables between switches."""

import pytest

from tests.faults.uplinks import ETHERNET

NODES = f"{ETHERNET}nodes: n[1-4]\nsettings: {{cabling: {{schedule: cables.csv}}}}\n"
WIRED = f"""{NODES}switches:
  os: cumulus
  wiring:
    lf1: {{1-2: "n[1-2]:rail0", 31-32: "sp1:[1-2]", 33-34: "sp2:[1-2]"}}
    lf2: {{1-2: "n[3-4]:rail0", 31-32: "sp1:[3-4]", 33-34: "sp2:[3-4]"}}
"""
DOWN = [(f"n{n + 1}", "rail0", f"lf{n // 2 + 1}", f"swp{n % 2 + 1}") for n in range(4)]
UP = [(f"lf{n // 4 + 1}", f"swp{31 + n % 4}", f"sp{n % 4 // 2 + 1}", f"swp{n // 4 * 2 + n % 2 + 1}") for n in range(8)]


def sheet(header="node,device,switch,switch port,spine,spine port", row=",,{0},{1},{2},{3}", cables=UP):
    return "\n".join((header, *map(",".join, DOWN), *(row.format(*cable) for cable in cables), ""))


A_TO_Z = sheet("A end,A port,Z end,Z port", "{2},{3},{0},{1}")


@pytest.fixture
def run(rig, tmp_path):
    def running(text, inventory=WIRED, *faults):
        (tmp_path / "cables.csv").write_text(text)
        record = rig(*faults, inventory=inventory).run(["check: link", "check: cabling", "check: switch"])
        return record.verdict, " ".join(f"{each.cause}: {each.summary}" for each in record.findings)

    return running


@pytest.mark.parametrize(
    "text",
    [
        sheet(),
        sheet("Server,NIC,Leaf,Leaf Port,Spine Hostname,Spine Port No."),
        sheet("Server,Port,Leaf,Port,Spine,Port"),
        sheet(row=",,{0}:{1},,{2}:{3},"),
        sheet().replace(",,lf1,swp31", "\nUplinks\nLeaf,Port,Spine,Port\nlf1,swp31").replace(",,lf", "lf"),
        sheet() + ",,lf9,swp31,sp1,swp9\n,,lf1,swp8,,\n,,lf1,eth0,oob,swp1\n,,lf1,swp9,lf2,swp9\n",
        sheet(cables=UP[1::2]),
        A_TO_Z,
        A_TO_Z + "".join(f"{','.join(cable)}\n" for cable in UP),
    ],
)
def test_they_are_judged_however_people_list_them(run, text):
    assert run(text) == ("pass", "")
    verdict, said = run(text.replace("sp2,swp4", "sp2,swp1").replace("sp2:swp4", "sp2:swp1"))
    assert verdict == "fail" and said.startswith("miscabled: The cable lf2:uplink3")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (sheet().replace("sp1,swp3", "ps1,swp3"), "lf2 port swp31 to ps1 port swp3"),
        (sheet().replace("lf2,swp31", "fl2,swp31"), "fl2 port swp31 to sp1 port swp3"),
        (A_TO_Z.replace("sp1,swp3", "ps1,swp3"), "ps1 port swp3 to lf2 port swp31"),
        (sheet().replace("lf1,swp32", ",swp32"), "? port swp32 to sp1 port swp2"),
        (sheet().replace("sp2,swp2", ",swp2"), "lf1 port swp34 to ? port swp2"),
        (sheet().replace("lf1,swp32", "lf1,"), "lf1 port ? to sp1 port swp2"),
        (sheet().replace("lf1,swp32", "lf1,swp31"), "lf1 port swp31 to sp1 port swp2"),
        (sheet() + ",,lf1,swp35,sp1,swp9\n", "lf1 port swp35 to sp1 port swp9"),
        (sheet().replace("sp2,swp4", "sp2,Jan-24"), "sp2 port Jan-24"),
        (sheet().replace("spine port", "upper port"), "'upper port' was not understood"),
    ],
)
def test_none_goes_unjudged_beside_a_pass(run, text, words):
    verdict, said = run(text)
    assert verdict == "incomplete" and words in said


def test_a_declined_switch_excuses_no_row_of_the_others(run):
    without_sp2 = f"{WIRED}decline: [switches]\n", "switch-unreachable@sp2"
    assert run(sheet(), *without_sp2) == ("pass", "")
    verdict, said = run(sheet().replace("sp1,swp3", "ps1,swp3"), *without_sp2)
    assert verdict == "incomplete" and "lf2 port swp31 to ps1 port swp3" in said


def test_they_stop_nothing_where_the_switches_are_not_read(run):
    """As in 0.1.0, which passed over them all."""
    text = sheet(cables=UP[:3]).replace("sp1,swp2", "ps1,2-Jan")
    assert run(text, WIRED.replace("  os: cumulus\n", "")) == ("pass", "")
