import io

import pytest

from tests.parsers.logs import CORPUS, SAMPLES, manifest, sample

WRITE, NCCL = "perftest-bw/lab-healthy-client", "nccl-tests/two-nodes-with-debug"
STATION = ("--platform", "dgx-station-gb300")
OVER_RDMA = sample(NCCL).replace("Using network Socket", "Using network IB").replace("NET/Socket", "NET/IB")


def write_log(rate, unit="Gb/sec", title="RDMA_Write BW Test", mtu=4096):
    text = sample(WRITE).replace("0.28", str(rate)).replace("Gb/sec", unit).replace("4096[B]", f"{mtu}[B]")
    return text.replace("RDMA_Write BW Test", title)


@pytest.fixture
def parse(railcheck, tmp_path):
    def run(tool, text, *options):
        (tmp_path / "log").write_text(text, encoding="utf-8")
        return railcheck("parse", tool, "log", *options)

    return run


@pytest.mark.parametrize(
    ("name", "path", "expected"),
    [
        (WRITE, ("rows", 0, "size_bytes"), 65536),
        (WRITE, ("rows", 0, "average_gbps"), 0.28),
        ("perftest-lat/lab-healthy-client", ("rows", 0, "average_us"), 1251.42),
        (NCCL, ("runs", 0, "ranks"), 2),
        (NCCL, ("runs", 0, "rows", 0, "out_of_place", "busbw_gbytes_s"), 88),
        (NCCL, ("runs", 0, "rows", 0, "in_place", "busbw_gbytes_s"), 88.5),
        ("nvbandwidth/text", ("tests", 0, "name"), "host_to_device_memcpy_ce"),
        ("nvbandwidth/text", ("tests", 1, "status"), "waived"),
        ("nvbandwidth/text", ("tests", 2, "matrix"), [[None, 102], [104, None]]),
    ],
)
def test_fields(railcheck, name, path, expected):
    outcome = railcheck("parse", name.partition("/")[0], SAMPLES / f"{name}.txt", "--json")
    value = outcome.json
    for key in path:
        value = value[key]
    assert (outcome.exit_status, value) == (0, expected)


BOTH_WAYS = "RDMA_Write Bidirectional BW Test"
STATUSES = {
    "failed": ("perftest-bw", sample("perftest-bw/lab-no-server"), (), 3),
    "cut off": ("nccl-tests", sample(NCCL)[:-300], (), 3),
    "cut off, and fast so far": ("nccl-tests", OVER_RDMA[:-150], STATION, 3),
    "another tool's": ("nccl-tests", sample(WRITE), (), 2),
    "empty": ("perftest-bw", "", (), 2),
    "unknown tool": ("perftest", sample(WRITE), (), 2),
    "unknown platform": ("perftest-bw", sample(WRITE), ("--platform", "nonesuch"), 2),
    "nothing to judge": ("ping", sample("ping/lab-healthy"), STATION, 2),
    "two designs": ("perftest-bw", sample(WRITE), (*STATION, "-i", "fabric.yaml"), 2),
    "host memory on a Station": ("perftest-bw", write_log(228.8), STATION, 0),
    "the same elsewhere": ("perftest-bw", write_log(228.8), ("--platform", "generic"), 1),
    "in MiB/s": ("perftest-bw", write_log(27275.0, "MiB/sec"), STATION, 0),
    "in MB/s, and slow": ("perftest-bw", write_log(400.0, "MB/sec"), STATION, 1),
    "half speed, both ways": ("perftest-bw", write_log(390.0, title=BOTH_WAYS), ("--platform", "generic"), 1),
    "small MTU": ("perftest-bw", write_log(228.8, mtu=1024), STATION, 0),
    "slow round trips": ("perftest-lat", sample("perftest-lat/lab-healthy-client"), STATION, 1),
    "NCCL over RDMA": ("nccl-tests", OVER_RDMA, STATION, 0),
    "NCCL over sockets": ("nccl-tests", sample(NCCL), STATION, 1),
    "NCCL on one host": ("nccl-tests", OVER_RDMA.replace("7tower", "tower-a"), STATION, 3),
    "slow copies": ("nvbandwidth", sample("nvbandwidth/text"), STATION, 1),
    "a share of an unknown link": ("nvbandwidth", sample("nvbandwidth/text"), ("--platform", "generic"), 3),
}


@pytest.mark.parametrize(("tool", "text", "options", "status"), STATUSES.values(), ids=STATUSES)
def test_exit_status(parse, tool, text, options, status):
    outcome = parse(tool, text, *options, "--json")
    assert outcome.exit_status == status
    if status == 2:
        assert outcome.json["error"].keys() >= {"code", "message"}
    elif options:
        assert outcome.json["verdict"] == {0: "pass", 1: "fail", 3: "incomplete"}[status]
    else:
        assert outcome.json["error"]


def test_a_file_that_is_not_there(railcheck):
    outcome = railcheck("parse", "ping", "nowhere.txt")
    assert outcome.exit_status == 2 and "nowhere.txt cannot be read" in outcome.stderr


def test_standard_input(railcheck, monkeypatch):
    pasted = b"\xff$ ib_write_bw\r\n" + sample(WRITE).replace("\n", "\r\n").encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(pasted)))
    assert railcheck("parse", "perftest-bw", "-", "--json").json["rows"][0]["average_gbps"] == 0.28


def test_an_inventory_gives_the_limit(parse, tmp_path):
    (tmp_path / "lab.yaml").write_text(
        "platform: dgx-station-gb300\nnodes: [a, b]\nlimits: {write-bw: {min: 0.1 Gb/s}}"
    )
    outcome = parse("perftest-bw", sample(WRITE), "-i", "lab.yaml")
    assert outcome.exit_status == 0 and "0.28 Gb/s; limit at least 0.1 Gb/s" in outcome.stdout


@pytest.mark.parametrize("entry", manifest(), ids=lambda entry: entry["file"])
def test_real_logs(railcheck, entry):
    tool, status = entry["file"].partition("/")[0], 0 if entry["outcome"] == "complete" else 3
    as_json, as_text = (railcheck("parse", tool, CORPUS / entry["file"], *options) for options in (["--json"], []))
    assert (as_json.exit_status, as_text.exit_status, as_json.json["tool"]) == (status, status, tool)
    assert as_text.stdout.startswith(f"tool: {tool}")
    if tool.startswith(("perftest", "nccl", "nvbandwidth")):
        assert railcheck("parse", tool, CORPUS / entry["file"], *STATION, "--json").json["verdict"]


@pytest.mark.parametrize(
    "name", [WRITE, "ping/lab-healthy", "lldpctl/lab-json", "nvbandwidth/json", "lspci/bridge-and-nic"]
)
def test_a_log_as_people_save_it(parse, name):
    tool, text = name.partition("/")[0], sample(name)
    clean = parse(tool, text, "--json").json
    for saved in ("\ufeff" + text.replace("\n", "\r\n"), text.replace(" ", "\N{NO-BREAK SPACE}")):
        assert parse(tool, saved, "--json").json == clean


def test_a_log_from_powershell_is_refused_by_its_cause(railcheck, tmp_path):
    (tmp_path / "log").write_text(sample(WRITE), encoding="utf-16")
    outcome = railcheck("parse", "perftest-bw", "log")
    assert (outcome.exit_status, "log is UTF-16" in outcome.stderr) == (2, True)


@pytest.mark.parametrize(("rate", "status"), [(228.8, 0), (100.0, 1)])
def test_a_table_without_its_closing_rule_is_judged_by_its_rows(parse, rate, status):
    text = write_log(rate)
    assert parse("perftest-bw", text[: text.index("\n---", text.index(str(rate))) + 1], *STATION).exit_status == status


@pytest.mark.parametrize("tool", ["ethtool", "ethtool-driver"])
def test_ethtool_i(parse, tool):
    read = parse(tool, sample("ethtool-driver/connectx-7"), "--json").json
    assert (read["firmware"], read["board_id"], read["error"]) == ("28.45.4028", "NVD0000000087", None)


@pytest.mark.parametrize("tool", ["show_gids", "show-gids"])
def test_show_gids(parse, tool):
    gids = parse(tool, sample("show-gids/roce-and-infiniband"), "--json").json["gids"]
    assert [(gid["index"], gid["ipv4"], gid["roce_version"], gid["interface"]) for gid in gids] == [
        (0, None, 1, "eth2"),
        (3, "192.0.2.1", 2, "eth2"),
        (0, None, 1, None),
    ]


def copies(test, *rows):
    cells = "".join(f" {number} {row}\n" for number, row in enumerate(rows))
    return f"Running {test}_ce.\nmemcpy CE bandwidth (GB/s)\n 0 1\n{cells}\nSUM {test}_ce 1.00\n\n"


TO_GPU, FROM_GPU = (copies(f"{way}_memcpy", "55.00 55.00") for way in ("host_to_device", "device_to_host"))
BETWEEN = copies("device_to_device_memcpy_write", "N/A 390.00", "390.00 N/A")
NOTE = "NOTE: The reported results may not reflect the full capabilities of the platform.\n"


@pytest.mark.parametrize(
    ("text", "lacking"),
    [
        (TO_GPU, ["device_to_host", "device_to_device"]),
        (TO_GPU + FROM_GPU, ["device_to_device"]),
        (NOTE + TO_GPU + FROM_GPU, ["device_to_device"]),
        (TO_GPU + FROM_GPU + "Waived: \n\n" + NOTE, ["device_to_device"]),
        (TO_GPU + FROM_GPU + BETWEEN, []),
        (TO_GPU + NOTE, []),
    ],
    ids=["one", "two", "note first", "waived", "all", "one was asked for"],
)
def test_an_nvbandwidth_log_that_may_have_lost_tests_does_not_pass(parse, text, lacking):
    outcome = parse("nvbandwidth", text, "--platform", "hgx-h100", "--json")
    unjudged = [result["metric"] for result in outcome.json["results"] if result["status"] != "pass"]
    assert (outcome.exit_status, unjudged) == (3 if lacking else 0, lacking)


@pytest.mark.parametrize(
    ("name", "lost"), [("ping/lab-healthy", "rtt min"), ("mlxlink/short-infiniband", "Raw Physical")]
)
def test_a_log_that_is_cut_before_its_last_figure_does_not_pass(parse, name, lost):
    tool, text = name.partition("/")[0], sample(name)
    assert [parse(tool, each).exit_status for each in (text, text[: text.index(lost)])] == [0, 3]
