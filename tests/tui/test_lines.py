import pytest

from orchestrator.record.results import Comparison, Limit, Result
from orchestrator.tui import render

FLOOR = Limit(min=360, reference=400, basis="90%")


def measured(value, limit=FLOOR, baseline=None, **fields):
    compared = [Comparison(against="baseline", expected=baseline, loss=0, tolerance=0)] if baseline else []
    return Result(
        metric="bandwidth", status="pass", value=value, unit="Gb/s", limit=limit, comparisons=compared, **fields
    )


@pytest.mark.parametrize(
    ("result", "drawn"),
    [
        (measured(200), "━━━━━····|·]"),
        (measured(359.9), "━━━━━━━━·|·]"),
        (measured(360), "━━━━━━━━━|·]"),
        (measured(400), "━━━━━━━━━|━]"),
        (measured(0), "·········|·]"),
        (measured(200, baseline=390), "━━━━····|·◆]"),
        (measured(6, Limit(max=3, basis="")), "━━━━━━|━━━━━"),
        (measured(0, None), "············"),
    ],
)
def test_a_bar_reaches_a_mark_only_if_the_value_does(result, drawn):
    assert render.bar(result.value, result.limit, "", 12, *(c.expected for c in result.comparisons)).plain == drawn


def test_a_wide_row_names_its_marks():
    row = render.result_row(
        measured(392, baseline=391, subject="a:rail0->b:rail0", parts=("a:rail0", "b:rail0")), 12, 9, 158
    ).plain
    assert "a->b:rail0" in row
    assert "floor 360, baseline 391, line rate 400" in row


def test_a_nodes_text_is_neither_markup_nor_control():
    result = Result(subject="[b]a", metric="login", status="error", reason="[red]no\x1b[2J\nway")
    assert render.result_row(result, 4, 5, 78).plain.rstrip() == "ERROR [b]a login [red]no\\x1b[2J way"


def test_no_state_is_told_by_colour_alone():
    looks = render.STATES.values()
    assert len({look.word for look in looks}) == len({look.letter for look in looks}) == len(looks)
