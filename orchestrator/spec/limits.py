"""A file's limits, checked against what each check takes and laid over the inherited ones."""

from functools import cache
from typing import Any

from pydantic import create_model

from orchestrator.spec.document import Document, Where
from orchestrator.spec.fabric import LimitCase, LimitSpec, Quantity
from orchestrator.spec.names import safe_name
from orchestrator.spec.playbook import Catalog, LimitShape
from orchestrator.spec.problems import BadValue, unknown
from orchestrator.spec.schema import LimitEntry
from orchestrator.spec.units import parse_limit

# Switches that do an all-reduce's sums let it show up to twice the bus bandwidth that the links carry.
_MOST_HEALTHY_PERCENT = 200


def overlay_limits(
    inherited: dict[str, LimitSpec], written: dict[str, Any], document: Document, catalog: Catalog
) -> dict[str, LimitSpec]:
    limits = dict(inherited)
    renamed = document.respell(("limits",), catalog)
    for check in (renamed.get(key, key) for key in written):
        with document.reporting("limits", check):
            own = _read_check(check, _shape(check, catalog), document, inherited)
            if check in own:
                # An inherited limit for one metric would otherwise win over this one.
                limits = {key: limit for key, limit in limits.items() if key.partition(".")[0] != check}
            limits |= own
    return limits


def _shape(check: str, catalog: Catalog) -> LimitShape:
    limited = {name: shape.limit for name, shape in catalog.items() if shape.limit}
    if check in limited:
        return limited[check]
    if check in catalog:
        raise BadValue(f"the check {check!r} takes no limit", f"Remove it; those that do are {', '.join(limited)}")
    raise unknown("check", check, limited)


@cache
def _entry_model(metrics: tuple[str, ...]) -> type[LimitEntry]:
    fields: dict[str, Any] = dict.fromkeys(metrics, (LimitEntry | None, None))
    return create_model("CheckLimits", __base__=LimitEntry, **fields)


def _read_check(
    check: str, shape: LimitShape, document: Document, inherited: dict[str, LimitSpec]
) -> dict[str, LimitSpec]:
    whole = document.validate(_entry_model(shape.metrics), ("limits", check))
    if whole is None:
        return {}
    entries: dict[Where, LimitEntry] = {
        (check, metric): entry for metric in shape.metrics if (entry := getattr(whole, metric))
    }
    if not entries or whole.model_fields_set & {"min", "max", "healthy", "cases"}:
        entries[(check,)] = whole
    limits = {}
    for path, entry in entries.items():
        where, key = ("limits", *path), ".".join(map(str, path))
        text, other = (entry.min, "max") if shape.bound == "min" else (entry.max, "min")
        if getattr(entry, other) is not None:
            document.report((*where, other), f"{check} takes no `{other}`", f"Give it a `{shape.bound}`")
        elif text is not None:
            with document.reporting(*where, shape.bound):
                # A metric with a source of its own is provisional only if it says so itself.
                origin = entry if entry.source else whole
                limits[key] = LimitSpec(
                    **{shape.bound: parse_limit(text, shape)},
                    source=origin.source or (name if (name := document.path.name).isprintable() else safe_name(name)),
                    provisional=entry.provisional or origin.provisional,
                    healthy=_figure(entry.healthy, shape, document, (*where, "healthy")),
                    cases=_cases(entry, shape, document, (*where, "cases")),
                )
        elif entry is not whole and entry.model_fields_set == {"healthy", "source"} and key in inherited:
            healthy = _figure(entry.healthy, shape, document, (*where, "healthy"))
            limits[key] = inherited[key].having(healthy=healthy, source=entry.source or inherited[key].source)
        elif document.intact(*where):
            document.report(where, f"the limit for {check} has no figure", f"Give it a `{shape.bound}`")
    return limits


def _figure(text: str | None, shape: LimitShape, document: Document, where: Where) -> Quantity | None:
    if text is not None:
        with document.reporting(*where):
            return parse_limit(text, shape, most_percent=_MOST_HEALTHY_PERCENT if where[-1] == "healthy" else 100)
    return None


def _cases(entry: LimitEntry, shape: LimitShape, document: Document, where: Where) -> tuple[LimitCase, ...]:
    if entry.cases and not shape.scales:
        document.report(where, f"the limit for {where[1]} does not depend on a job's size", "Remove `cases`")
    return tuple(
        LimitCase(
            **case.model_dump(exclude={"min", "healthy"}),
            min=_figure(case.min, shape, document, (*where, index, "min")),
            healthy=_figure(case.healthy, shape, document, (*where, index, "healthy")),
        )
        for index, case in enumerate(entry.cases)
    )
