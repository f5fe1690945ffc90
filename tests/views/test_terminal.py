from orchestrator.record.results import Evidence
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
