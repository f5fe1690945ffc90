"""A rate after repair fails once it is known to be of the cable that is there now."""

import json

import pytest

from orchestrator.transport.requests import Output
from tests.verdicts.lasting import lasting


@pytest.mark.parametrize(
    ("rate", "minutes", "downs", "expected"),
    [
        ("3E-11", "2718.1", "0", (1, ["fail"])),
        ("3E-11", "20.0", "0", (0, ["warn"])),
        ("3E-11", "2718.1", "1", (0, ["warn"])),
        ("3E-11", "2718.1", None, (0, ["warn"])),
        ("6E-15", "2718.1", "0", (0, [])),
    ],
)
def test_errors_that_fec_could_not_repair(railcheck, monkeypatch, rate, minutes, downs, expected):
    fields = {"State": "Active", "Status Opcode": "0", "Raw Physical BER": "4E-6", "Effective Physical BER": rate}
    fields |= {"Time Since Last Clear [Min]": minutes} | ({"Link Down Counter": downs} if downs else {})
    report = Output(json.dumps({"result": {"output": {"all": fields}}, "status": {"code": 0}}))
    lasting(monkeypatch).meddle = lambda node, request: report if "mlxlink -d" in str(request) else None
    outcome = railcheck("run", "--steps", "15", "--json")
    statuses = {each["status"] for each in outcome.json["findings"] if each["cause"] == "dirty-optic-ber"}
    assert (outcome.exit_status, list(statuses)) == expected


@pytest.mark.parametrize(
    ("other", "status"),
    [
        ({"Raw Physical BER": "2E-7", "Status Opcode": "15"}, "fail"),
        ({"Raw Physical BER": "1E-9", "Effective Physical BER": "3E-11", "Link Down Counter": "0"}, "fail"),
        ({}, "error"),
    ],
    ids=["bad signal", "unrepaired", "no rate"],
)
def test_a_plane_with_a_higher_rate_hides_no_other_behind_a_virtual_function(rig, other, status):
    bench = rig(inventory="platform: gb300-nvl72\nnodes: [a]\n", machine="gb300-roce")
    noisy = {"Raw Physical BER": "4E-6", "Effective Physical BER": "3E-11", "Link Down Counter": "1"}
    run = bench.transport.run

    def plane(fields):
        fields = {"State": "Active", "Status Opcode": "0", "Time Since Last Clear [Min]": "2718.1"} | fields
        return Output(json.dumps({"result": {"output": {"all": fields}}, "status": {"code": 0}}))

    async def meddled(node, requests, **options):
        outputs = await run(node, requests, **options)
        return [
            plane(other if ".2 -m" in str(request) else noisy) if "mlxlink -d" in str(request) else output
            for request, output in zip(requests, outputs, strict=True)
        ]

    bench.transport.run = meddled
    assert {r.status for _, r in bench.run(["check: counters"]).results() if r.metric == "ber"} == {status}
