"""What holds for every parser when a log is pasted, cut, mangled or not a log at all."""

import json
import random
import re
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parsers import iproute, mlnx_qos, nccl_debug, netconfig, nvidia_smi, pcie, perftest, procfs
from parsers.registry import TOOLS
from parsers.text import NotThisTool
from tests.parsers.logs import SAMPLES, every_log

PARSERS = [
    *TOOLS.values(),
    perftest.parse_flags,
    perftest.parse_version,
    iproute.parse_addresses,
    iproute.parse_route,
    iproute.parse_table,
    iproute.parse_neighbours,
    procfs.parse_memlock,
    procfs.parse_listening,
    mlnx_qos.parse_roce_tos,
    netconfig.parse_nmcli_devices,
    nccl_debug.parse,
    nvidia_smi.parse_gpus,
    pcie.parse_topo_check,
]
EMPTY_IS_AN_ANSWER = [procfs.parse_files, nvidia_smi.parse_processes]
TEXTS = [path.read_text(encoding="utf-8") for path in sorted(SAMPLES.glob("*/*.txt"))]
BYTES_PARSED_PER_LOG = 250_000


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


PASTES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "colour": lambda text: prefixed("\x1b[1;32m", text.replace("\n", "\x1b[0m\n")),
    "colour without its escape": partial(prefixed, "[0m"),
    "prompt and fence": lambda text: f"```console\n\x1b]0;me@box\x07me@box:~$ ./test -x 3\n{text}\n```\n",
    "indented": partial(prefixed, "    "),
    "quoted": partial(prefixed, "> "),
    "markdown escapes": lambda text: re.sub(r"(?m)^( *)([#*-])", r"\1\\\2", text),
    "tabs to no-break spaces": lambda text: text.replace("\t", "\u00a0"),
    "open mpi 4": partial(prefixed, "[1,0]<stdout>:"),
    "open mpi 5": partial(prefixed, "[prterun-box-71@1,0]<stdout>: "),
    "open mpi with time": partial(prefixed, "Mon Mar  2 10:00:01 2026[1,0]<stdout>:"),
    "srun": partial(prefixed, " 12: "),
    "ci": partial(prefixed, "2026-03-02T10:00:01.1234567Z "),
    "kubectl": partial(prefixed, "[pod/job-0/main] 2026-03-02T10:00:01.123456789+01:00 "),
    "jenkins": partial(prefixed, "[2026-03-02 10:00:01] "),
}


@pytest.mark.parametrize(("parse", "text"), every_log())
def test_a_paste_reads_as_the_log_does(parse, text):
    expected = parse(text)
    assert [name for name, paste in PASTES.items() if parse(paste(text)) != expected] == []


@pytest.mark.parametrize("label", ["node7: ", "bench-1  | "])
@pytest.mark.parametrize("name", ["perftest-bw/lab-healthy-client", "nccl-tests/two-nodes-with-debug"])
def test_a_host_label_is_dropped(name, label):
    parse, text = TOOLS[name.split("/")[0]], (SAMPLES / f"{name}.txt").read_text(encoding="utf-8")
    assert parse(prefixed(label, text)) == parse(text)


@pytest.mark.parametrize(("parse", "text"), every_log())
def test_a_complete_log_needs_no_final_newline(parse, text):
    # A counter's value may have lost digits, unless it is 0.
    knowable = parse is not TOOLS["ethtool-stats"] or text.endswith(": 0\n")
    assert (parse(text.rstrip()).error is None) == (knowable and parse(text).error is None)


def contradictions(part, whole, path=""):
    """Where `part` says something that `whole` does not. Saying less is allowed."""
    if isinstance(part, dict):
        for key in part.keys() - {"error", "failure", "message", "status", "duplicates", "last_s"}:
            yield from contradictions(part[key], whole.get(key), f"{path}.{key}")
    elif isinstance(part, tuple):
        for index, item in enumerate(part):
            yield from contradictions(item, whole[index] if index < len(whole) else None, f"{path}[{index}]")
    elif part is not None and part is not False and part != whole:
        yield f"{path}: {part!r}, not {whole!r}"


@pytest.mark.parametrize(("parse", "text"), every_log())
def test_a_cut_log_says_nothing_that_the_whole_does_not(parse, text):
    """Tries every byte of a short log's last 300, where its results end, and a seeded sample of the rest."""
    whole = asdict(parse(text))
    lengths = range(len(text))
    sampled = random.Random(0).sample(lengths, min(len(text), BYTES_PARSED_PER_LOG // len(text)))
    for length in {*sampled, *(lengths[-300:] if len(text) < 3000 else ())}:
        with suppress(NotThisTool):
            part = asdict(parse(text[:length]))
            assert list(contradictions(part, whole)) == [], f"cut after {text[:length][-60:]!r}"
            for run, whole_run in zip(part.get("runs", ()), whole.get("runs", ()), strict=False):
                assert run["error"] or run["rows"] == whole_run["rows"]
            for test, whole_test in zip(part.get("tests", ()), whole.get("tests", ()), strict=False):
                assert test["status"] != "passed" or test == whole_test


def survives(text):
    for parse in PARSERS + EMPTY_IS_AN_ANSWER:
        with suppress(NotThisTool):
            result = parse(text)
            if is_dataclass(result):
                json.dumps(asdict(result), allow_nan=False)
    return True


@pytest.mark.parametrize("parse", PARSERS)
@pytest.mark.parametrize("text", ["", "\n", "Dear all,\nthe test ran on 2 nodes: 392.1 Gb/s\n", '{"a": [1]}\n'])
def test_other_text_is_refused(parse, text):
    with pytest.raises(NotThisTool):
        parse(text)


@pytest.mark.parametrize(("parse", "text"), every_log())
def test_no_other_tool_reads_a_complete_log_as_its_own(parse, text):
    readers = []
    for other in TOOLS.values():
        with suppress(NotThisTool):
            readers += [other] if other(text).error is None else []
    assert readers in ([parse], [])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text())
def test_any_text_raises_nothing_else(text):
    assert survives(text)


@pytest.mark.parametrize("seed", range(4))
def test_mangled_logs_raise_nothing_else(seed):
    chance = random.Random(seed)
    junk = [
        "",
        "\n",
        "nan",
        "inf",
        "-1",
        "0",
        "1e999",
        "9" * 5000,
        "\u00b2",
        "\u0663",
        "N/A",
        "null",
        "[]",
        "{}",
        "#",
        ":",
    ]
    for text in TEXTS * 2:
        words = re.split(r"(\s+|[\",:])", text)
        for _ in range(chance.randint(1, 8)):
            words[chance.randrange(len(words))] = chance.choice(junk + words[:50])
        assert survives("".join(words))


@pytest.mark.parametrize("unit", [" ", "1", "1 ", "[", "a:", "#", "-", "\r", '{"nvbandwidth":', "# Using devices\n"])
def test_long_runs_of_one_thing_raise_nothing_else(unit):
    assert survives(unit * (30_000 // len(unit)) + "\n")
