"""ibstat and mlxlink. The corpus has their sound output; these are the ways in which they fail."""

import json

import pytest

from parsers import infiniband, mlxlink
from tests.parsers.logs import sample

IBSTAT = sample("ibstat/no-manager")


def report(fields, code=0):
    output = {"Operational Info": {"State": "Active"}, "Others": fields}
    return mlxlink.parse(json.dumps({"result": {"output": output}, "status": {"code": code, "message": "no access"}}))


def test_a_port_without_a_manager():
    log = infiniband.parse_ibstat(IBSTAT)
    (port,) = log.devices[0].ports
    assert (port.state, port.physical_state, port.rate_gbps, port.sm_lid) == ("Initializing", "LinkUp", 2.5, 0)
    assert log.error is None


def test_a_port_that_is_not_listed_is_missed():
    assert "ends before its last port" in infiniband.parse_ibstat(IBSTAT.replace("ports: 1", "ports: 2")).error


@pytest.mark.parametrize(("text", "ber"), [("5E-10", 5e-10), ("15E-255", 0), ("N/A", None)])
def test_bit_error_rates(text, ber):
    log = report({"Raw Physical BER": text})
    assert (log.raw_physical_ber, log.error) == (ber, None)


@pytest.mark.parametrize("field", ["Raw Physical BER", "Effective Physical BER", "Symbol BER", "Status Opcode"])
def test_a_figure_that_is_no_number_is_not_taken_for_one_that_is_absent(field):
    assert report({field: "nan"}).error == f"its {field} is not a number"


@pytest.mark.parametrize(("text", "heat"), [("61 [-10..80]", (61, 80)), ("-3", (-3, None)), ("N/A", (None, None))])
def test_module_temperature(text, heat):
    module = report({"Temperature [C]": text}).module
    assert (module.temperature_c, module.alarm_c) == heat


def test_the_text_form():
    log = mlxlink.parse(sample("mlxlink/short-infiniband"))
    assert (log.status_opcode, log.raw_physical_ber, log.effective_ber, log.symbol_ber) == (15, 4e-6, 6e-15, 0)


def test_a_module_that_cannot_be_read_leaves_the_error_rate():
    log = report({"Raw Physical BER": "3E-9"}, code=1)
    assert (log.error, log.raw_physical_ber) == (None, 3e-9)


def test_refusals():
    assert mlxlink.parse(sample("mlxlink/lab-no-device")).error.startswith("-E- Failed to open device")
    assert report({}, code=1).error == "no access"
    assert mlxlink.parse('{"result": {"output": "N/A"}, "status": {"code": 0}}').error


@pytest.mark.parametrize(
    ("text", "lanes", "alarm"),
    [
        ("3.5,-0.25,-40,2 [-9.914..6.999]", (3.5, -0.25, -40, 2), -9.914),
        ("4,4 [-2..6]", (4, 4), -2),
        ("0,0,0,0 [0..0]", None, None),
        ("3.5,3.", None, None),
        ("N/A", None, None),
    ],
)
def test_received_light_with_its_alarm(text, lanes, alarm):
    module = report({"Rx Power Current [dBm]": text}).module
    assert (module.rx_power_dbm, module.rx_low_alarm_dbm) == (lanes, alarm)


@pytest.mark.parametrize(
    ("lanes", "total"), [({"values": ["30", "12"]}, 42), ("30,12", 42), ({"values": ["N/A"]}, None)]
)
def test_raw_errors_are_summed_over_the_lanes(lanes, total):
    assert report({"Raw Physical Errors Per Lane": lanes}).raw_errors == total
