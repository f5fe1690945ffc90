from orchestrator.record.changes import Change
from orchestrator.record.results import Evidence, Limit, Result
from orchestrator.spec.fabric import Port
from orchestrator.views import terminal

HOSTILE = "[bold]x[/bold] \x1b[2J\x9b1A\x07\r\u202e:smile:\nVerdict: PASS"


def test_text_from_a_node_cannot_style_move_or_forge(rig, capsys):
    record = rig("link-down@station-a:rail1").run(["check: link"])
    record.findings[0] = record.findings[0].model_copy(update={"summary": HOSTILE, "parts": (HOSTILE,)})
    record.steps[0].title = HOSTILE
    terminal.show(terminal.summary(record))
    text = capsys.readouterr().out
    assert "[bold]x[/bold] \\x1b[2J\\x9b1A\\x07\\r\\u202e:smile: Verdict" in text
    assert [line.split()[1] for line in text.splitlines() if line.startswith("Verdict:")] == ["FAIL"]


def test_raw_output_keeps_its_lines_and_loses_its_control_codes(rig, capsys):
    record = rig().run(["check: access"])
    entry = Evidence(
        id=1, node="a", command="id", exit_status=0, ending="exited", duration_s=1, stdout=HOSTILE, stderr=""
    )
    terminal.show(terminal.result_detail(record, record.steps[0].results[0], [entry]))
    text = capsys.readouterr().out
    assert not set(text) & set("\x1b\x9b\x07\r\u202e")
    assert ":smile:\n" in text


def test_a_large_run_fits_on_a_screen_or_two_and_names_every_node(rig, capsys):
    record = rig("link-down@station-a:rail1").run(["check: link"])
    nodes = [f"gpu{n:04}" for n in range(1, 1281)]
    record.findings = [record.findings[0].model_copy(update={"parts": (f"{node}:rail1",)}) for node in nodes]
    record.drain = nodes
    ports = [Port(node=node, rail=0, device="x") for node in nodes]
    record.changes = [Change(port=p, netdev="e", setting="mtu", before="1", after="2", summary="MTU 2") for p in ports]
    terminal.show(terminal.summary(record))
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 50
    assert "1277 x link-down  gpu[0004-1280]:rail1" in text
    assert "mtu on gpu[0001-1280]:rail0" in text
    assert "\n  gpu[0001-1280]\n" in text


def test_a_large_step_shows_its_spread_and_the_results_nearest_their_limit(rig, capsys):
    record, floor = rig().run(["check: access"]), Limit(min=100, basis="")
    record.steps[0].results = [
        Result(id=f"1.{n}", subject=f"path{n}", metric="rate", status="pass", value=1100 - n, unit="Gb/s", limit=floor)
        for n in range(1, 1000)
    ]
    terminal.show(terminal.step_detail(record, record.steps[0]))
    text = capsys.readouterr().out
    assert "999 x rate  101 to 1099 Gb/s, median 600" in text
    assert [line.split()[2] for line in text.splitlines() if line.startswith("1.")] == [
        f"path{999 - n}" for n in range(8)
    ]
