import pytest

from orchestrator.spec.load import load_playbook
from orchestrator.spec.playbook import Playbook, Step, select


def test_steps_are_ordered_and_their_settings_converted(playbook):
    loaded = playbook("""\
        format: 1
        steps:
          - {number: 10, title: Writes, check: Write-BW, needs: 2, with: {seconds: 2.5, sizes: [8, 64]}}
          - {number: 2, check: access}
        """)
    settings = {"seconds": 2.5, "sizes": [8, 64]}
    expected = Playbook(
        name="quick",
        steps=(
            Step(number=2, title="access", check="access"),
            Step(number=10, title="Writes", check="write-bw", needs=(2,), settings=settings),
        ),
    )
    assert loaded.model_dump() == expected.model_dump()


def test_all_problems_at_once(playbook, refused):
    content = """\
        steps:
          - {number: 1, check: acess}
          - {number: 1, check: link}
          - {number: 2, check: link, needs: [3]}
          - {number: 3, check: link, needs: [3]}
          - {number: 4, check: link, needs: [9]}
          - number: 5
            check: write-bw
            with:
              secnds: 5
              memory: disk
          - {number: 6, check: write-bw, with: {seconds: 0}}
          - {number: 7, check: write-bw, with: {seconds: inf}}
          - {number: 8, check: link}
          - {number: 11, check: link, with: {seconds: 5}}
          - {number: 12}
        """
    refused(
        playbook,
        content,
        (2, "unknown check 'acess'. Did you mean 'access'?"),
        (3, "duplicate step number 1, first on line 2"),
        (4, "step 2 needs the later step 3"),
        (5, "step 3 needs itself"),
        (6, "step 4 needs step 9, which does not exist"),
        (10, "Did you mean 'seconds'?"),
        (11, "Make it 'host' or 'gpu'"),
        (12, "Make it more than 0"),
        (13, "'seconds' cannot be inf"),
        (15, "unknown key 'seconds'"),
        (16, "'check' is missing"),
    )


def test_a_step_without_a_usable_number_is_still_checked(playbook, refused):
    content = "steps:\n- {number: one, check: lnk}\n- {number: 2, check: link, needs: [1]}"
    refused(playbook, content, (2, "whole number"), (2, "unknown check 'lnk'"))


def test_a_title_may_hold_joiners_but_no_control_character(playbook, refused):
    title = "می\N{ZERO WIDTH NON-JOINER}شود"
    assert playbook(f"steps: [{{number: 1, check: link, title: {title}}}]").steps[0].title == title
    refused(playbook, 'steps: [{number: 1, check: link, title: "\\e[2J"}]', (1, "control or invisible"))


def test_a_playbook_needs_steps(playbook, refused):
    refused(playbook, "steps: []", (1, "has no steps"))


def test_an_unknown_playbook(catalog, refused):
    refused(lambda name: load_playbook(name, catalog), "absent", (None, "unknown playbook 'absent'"))


NEEDS = {1: (), 2: (1,), 3: (), 5: (2,), 8: (5,), 9: (3,)}
CHAIN = Playbook(name="chain", steps=tuple(Step(number=n, title="", check="link", needs=NEEDS[n]) for n in NEEDS))


@pytest.mark.parametrize(
    ("text", "steps"), [("8", {1, 2, 5, 8}), ("3", {3}), ("3-5", {1, 2, 3, 5}), ("9, 1 - 2", {1, 2, 3, 9})]
)
def test_select_brings_in_all_that_is_needed(text, steps):
    assert select(CHAIN, text) == steps


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("4", "chain has no step 4. Choose from 1, 2, 3, 5, 8, 9."),
        ("1-999999999999", "no step 999999999999"),
        ("5-1", "runs backwards"),
        ("", "Write it like 1-5,8"),
        ("1,link", "Write it like 1-5,8"),
    ],
)
def test_select_refuses(refused, text, words):
    refused(lambda text: select(CHAIN, text), text, (None, words))
