"""What the dashboard shows of the figures, the cables, the switches and the live rates."""

import re

import pytest

from orchestrator.launch.run import Launch
from orchestrator.record.run import ResultTaken, ThroughputSeen
from orchestrator.spec.load import example
from orchestrator.tui import app, render
from orchestrator.tui.board import Board, LiveFeed
from tests.tui.driving import demo, drive, ends, opens

LEAVES = "platform: dgx-station-gb300\nnodes: n[1-4]\nswitches: {nodes_per_leaf: 2, uplinks: 2, spines: 2%s}\n"
STEPS = enumerate(("link", "write-bw", "switch"), 1)
SHORT = "steps:\n" + "".join(f"  - {{number: {n}, check: {check}, title: {check}}}\n" for n, check in STEPS)


def last_screen(request, size=(80, 24)):
    pages = []

    async def script(pilot):
        pages.append(await ends(pilot))

    drive(app.for_new_run(request), script, size)
    return pages[0]


def leaves(directory, *faults, os=", os: cumulus"):
    (directory / "short.yaml").write_text(SHORT)
    (directory / "fabric.yaml").write_text(LEAVES % os)
    return demo(directory, *faults, inventory=directory / "fabric.yaml", playbook=str(directory / "short.yaml"))


def replayed(request):
    """The board after each event."""
    launch, events = Launch(request), []
    feed = LiveFeed(launch)
    launch.run(events.append)
    board = Board(events[0].record, feed)
    for event in events:
        board.apply(event)
        yield board, event


def test_a_pass_ends_on_its_figures_and_cables_on_a_small_screen(tmp_path):
    async def script(pilot):
        page = await ends(pilot)
        assert re.search(
            r"✓ RDMA write, a rail +39\d(\.\d)? Gb/s ━+\|━*·\] 98% of 400, floor 360", page.splitlines()[3]
        )
        assert re.search(r"✓ NCCL all-reduce +9\d", page)
        assert len(re.findall("✓ QSFP. ━+ QSFP. ✓", page)) == len(re.findall(r"← 39[\d.]+ Gb/s", page)) == 2
        assert "Results" not in page
        assert "to come" not in page
        await opens(pilot, "shift+tab", "Results of step 11: GPUDirect bandwidth")

    drive(app.for_new_run(demo(tmp_path)), script)


def test_crossed_cables_are_drawn_as_they_were_found(tmp_path):
    page = last_screen(demo(tmp_path, "rails-crossed@station-b"))
    assert re.search(r"F QSFP0 ━+ rails-crossed ━+ QSFP1 F \n.* should go to station-b QSFP0", page)
    assert re.search("b RDMA write, a rail +not measured", page)


def test_a_ring_marks_only_its_bad_cable(tmp_path):
    request = demo(tmp_path, "link-down@spark-b:rail0", inventory=example("three-sparks"), steps="4")
    wires = re.findall(r"(\S) \S+(?: \d)? [━┄]+(?: (\S+) [━┄]+)? \S+(?: \d)? (\S)", last_screen(request, (140, 45)))
    assert sorted(wires) == [("F", "link-down", "F"), ("✓", "", "✓"), ("✓", "", "✓")]


def test_a_bad_uplink_is_in_view_on_a_small_screen_and_marks_no_switch_or_port(tmp_path):
    request = leaves(tmp_path, "wrong-link-speed@leaf1:uplink1=100G")
    assert re.search(r"✓ leaf1 .*F.*\n.* F uplink1 swp\d+ ━ spine1 swp\d+", last_screen(request))
    *_, (board, _) = replayed(request)
    assert "fail" not in {state for node in board.feed.fabric.nodes for state in board.row_states(node)}


def test_switches_that_were_not_read_say_so_and_are_not_green(tmp_path):
    page = last_screen(leaves(tmp_path, os=""), (140, 45))
    assert "Switches: not read─" in page
    assert re.search("○ leaf0 +↑spine0 ○ ↑spine1 ○", page)
    assert "3 UNTST switch" in page


def test_a_slow_path_blames_neither_end_before_its_retests(tmp_path):
    blamed = set()
    for board, event in replayed(leaves(tmp_path, "slow-path@n2:rail0=60%")):
        if isinstance(event, ResultTaken) and event.result.problem:
            blamed |= board.digester()().marks.keys()
    assert blamed <= set(board.digest.marks) == {"n2:rail0"}


def test_each_round_is_shown_as_it_was_measured(tmp_path):
    shown = []
    for board, event in replayed(demo(tmp_path, "slow-path@station-a:rail1=50%", steps="8")):
        if isinstance(event, ThroughputSeen):
            shown.append((event.throughput.low, render.live(board, 80).plain))
    results = board.record.step(8).results
    assert sorted(low for low, _ in shown) == sorted(v for r in results for v in r.attempts or [r.value])
    assert all(f"{low:.4g} Gb/s" in page and "LIVE RDMA write bandwidth" in page for low, page in shown)
    assert len(re.findall("[▁-▇]", shown[-1][1])) == len(shown) > len(results)


@pytest.mark.parametrize("state", ["partial", "declined", "untested", "unread", "blocked", "involved", "skipped"])
def test_only_a_pass_is_green(state):
    assert "green" not in render.STATES[state].colour


def test_a_soak_shows_each_window_long_before_it_has_results(tmp_path):
    playbook = tmp_path / "soak.yaml"
    playbook.write_text("steps: [{number: 1, check: soak, title: Soak, with: {seconds: 30, window_seconds: 10}}]\n")
    watched = replayed(demo(tmp_path, playbook=str(playbook)))
    seen = [(e.throughput, len(board.results(1))) for board, e in watched if isinstance(e, ThroughputSeen)]
    assert [(rates.count, rates.floor, round(rates.total, -2), n) for rates, n in seen] == [(4, 360, 1600, 0)] * 3
