"""mlxlink, which the open-source package calls mstlink, as text or with --json."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from parsers.text import DECIMAL, INTEGER, NotThisTool, first, matching_line, pairs, split

_BER = re.compile(rf"{DECIMAL}E-[0-9]{{1,3}}")
_TEMPERATURE = re.compile(rf"(-?{DECIMAL})(?: \[-?{DECIMAL}\.\.({DECIMAL})\])?")
_LIGHT = re.compile(rf"(-?{DECIMAL}(?:,-?{DECIMAL}){{0,15}}) \[(-?{DECIMAL})\.\.(-?{DECIMAL})\]")
_LANE_ERRORS = "Raw Physical Errors Per Lane"
_NO_ERRORS = "15E-255"
_FIGURES = {
    "Status Opcode": re.compile(INTEGER),
    **dict.fromkeys(("Raw Physical BER", "Effective Physical BER", "Symbol BER"), _BER),
}
_JSON_START = re.compile(r'\{\s{0,20}"(?:result|status)"')


@dataclass(frozen=True)
class MlxlinkTransceiver:
    vendor: str | None
    part_number: str | None
    serial: str | None
    firmware: str | None
    temperature_c: float | None
    alarm_c: float | None
    """The temperature threshold of the transceiver's own alarm. One that has none gives 0."""
    rx_power_dbm: tuple[float, ...] | None = None
    """Of each lane. No light at all is -40, and some firmware gives whole numbers."""
    rx_low_alarm_dbm: float | None = None


@dataclass(frozen=True)
class MlxlinkReport:
    """Whatever mlxlink gave as N/A, or was not asked for, is None. The rates are since the counters were cleared."""

    state: str | None
    physical_state: str | None
    speed: str | None
    width: str | None
    status_opcode: int | None
    recommendation: str | None
    raw_physical_ber: float | None
    """Before FEC. A healthy PAM4 link has some."""
    effective_ber: float | None
    """After FEC."""
    symbol_ber: float | None
    """After FEC and InfiniBand's retransmission."""
    module: MlxlinkTransceiver
    error: str | None
    minutes_since_clear: float | None = None
    link_downs: int | None = None
    raw_errors: int | None = None
    """Bits, on all lanes. Unlike the rate, which has one digit, it is exact."""

    @property
    def unrepaired_ber(self) -> float | None:
        return self.effective_ber if self.symbol_ber is None else self.symbol_ber


def parse(text: str) -> MlxlinkReport:
    lines = split(text)
    refusal = matching_line(r"^-E- ", lines.all)
    whole = "\n".join(lines.all)
    if start := _JSON_START.search(whole):
        fields, error = _json_fields(whole[start.start() :])
    elif "Operational Info" in lines.all or refusal:
        fields = pairs(lines.whole)
        error = None if "Recommendation" in fields else "the output ends before its troubleshooting section"
        if "Physical Counters and BER Info" in lines.all and not first(r"^(Raw Physical BER)", lines.all):
            error = "the output ends before its raw BER"
    else:
        raise NotThisTool("mlxlink")
    return _report(fields, refusal or error)


def _json_fields(text: str) -> tuple[dict[str, str], str | None]:
    try:
        document, _ = json.JSONDecoder().raw_decode(text)
        status = document["status"]
        refusal = " ".join(str(status["message"]).split())[:300] if status["code"] else None
        sections = ((document.get("result") or {}).get("output") or {}).values()
        said = {name: value for section in sections for name, value in section.items()}
        if isinstance(lanes := said.get(_LANE_ERRORS), dict):
            said[_LANE_ERRORS] = ",".join(map(str, lanes.get("values") or ()))
        fields = {name: value for name, value in said.items() if isinstance(value, str)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}, "its JSON is cut off, or holds no sections"
    # A transceiver that the firmware cannot read fails the command, and leaves the other sections whole.
    if refusal and not _BER.fullmatch(fields.get("Raw Physical BER", "")):
        return {}, refusal
    return fields, None if "State" in fields else "it gives no state for the link"


def _report(fields: Mapping[str, str], error: str | None) -> MlxlinkReport:
    known = {name: value for name, value in fields.items() if value.strip() not in ("", "N/A")}
    if garbled := [name for name, form in _FIGURES.items() if name in known and not form.fullmatch(known[name])]:
        known = {name: value for name, value in known.items() if name not in garbled}
        error = error or f"its {garbled[0]} is not a number"
    heat = _TEMPERATURE.fullmatch(known.get("Temperature [C]", ""))
    minutes, downs = known.get("Time Since Last Clear [Min]", ""), known.get("Link Down Counter", "")
    light = _LIGHT.fullmatch(known.get("Rx Power Current [dBm]", ""))
    # A cable that measures no light gives the same figure for both thresholds.
    light = light if light and float(light[2]) < float(light[3]) else None
    lanes = known.get(_LANE_ERRORS, "").split(",")
    return MlxlinkReport(
        state=known.get("State"),
        physical_state=fields.get("Physical state"),
        speed=known.get("Speed"),
        width=known.get("Width"),
        status_opcode=int(known["Status Opcode"]) if "Status Opcode" in known else None,
        recommendation=known.get("Recommendation"),
        raw_physical_ber=_ber(known.get("Raw Physical BER")),
        effective_ber=_ber(known.get("Effective Physical BER")),
        symbol_ber=_ber(known.get("Symbol BER")),
        module=MlxlinkTransceiver(
            vendor=known.get("Vendor Name"),
            part_number=known.get("Vendor Part Number"),
            serial=known.get("Vendor Serial Number"),
            firmware=known.get("FW Version"),
            temperature_c=float(heat[1]) if heat else None,
            alarm_c=(heat and float(heat[2] or 0)) or None,
            rx_power_dbm=tuple(map(float, light[1].split(","))) if light else None,
            rx_low_alarm_dbm=float(light[2]) if light else None,
        ),
        error=error,
        minutes_since_clear=float(minutes) if re.fullmatch(DECIMAL, minutes) else None,
        link_downs=int(downs) if re.fullmatch(INTEGER, downs) else None,
        raw_errors=sum(map(int, lanes)) if all(re.fullmatch(INTEGER, lane) for lane in lanes) else None,
    )


def _ber(text: str | None) -> float | None:
    return None if text is None else 0.0 if text == _NO_ERRORS else float(text)
