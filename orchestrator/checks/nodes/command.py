"""The `command` check: a site's own program."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from orchestrator.checks.base import Check, Requires, passed
from orchestrator.probes.answers import RUN_BY_HAND, last_lines
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Limit, Problem, Result, Status, amount, fault
from orchestrator.spec import values as v
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.problems import BadValue
from orchestrator.topology.model import Node
from orchestrator.transport.requests import Command, Output, Simulated

_FAILED = Cause("command-failed", "A site's own program failed, or its figure missed the limit.", itemised=True)
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>$`\n]")
# It must end here: 1,5 and 1.2.3 and 0x1f and a row of columns are not their first digits.
_FIGURE = re.compile(
    r"[\s:=]*+((?>[-+]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?))(?![.,:_/ -]?\d|[xeE][-+]?\d) *([^\s,;]*)"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CANNOT_EXECUTE = 126


def _without_shell_syntax(value: object) -> object:
    """A pipe that became an argument would leave the check passing on the wrong program's exit status."""
    if isinstance(value, str) and _SHELL_SYNTAX.search(_QUOTED.sub("", value.strip())):
        raise BadValue("no shell reads `run`, so it takes no pipe, variable or second line", "Write [sh, -c, '...']")
    return value


class SiteCommand(Check):
    """Runs a program of yours on every node at once. It must exit 0 and, with `min` or `max`, print a figure in range.

    A program that is missing, runs out of time or prints no figure leaves the run incomplete.
    """

    name = "command"
    uses_rails = False
    causes = (_FAILED,)

    run: Annotated[v.Command, BeforeValidator(_without_shell_syntax, json_schema_input_type=str | list[str])] = Field(
        description="The program and its arguments, as a list or one line. No shell reads them."
    )
    env: v.Environment = Field({}, description="Its environment variables.")
    sudo: bool = Field(False, description="Run it as root.")
    timeout_seconds: int = Field(60, ge=1, le=86400, description="It is stopped after this long.")
    figure: v.Prose | None = Field(
        None, description="The text before the figure, such as `Bandwidth:`. Default: the output is only figures."
    )
    min: float | None = Field(None, description="The lowest figure that passes.")
    max: float | None = Field(None, description="The highest figure that passes.")
    figure_unit: v.Prose | None = Field(None, alias="unit", description="Another unit in the output is an error.")
    advice: v.Prose | None = Field(None, description="What a finding says to do next.")
    on_busy_nodes: bool = Field(False, description="It disturbs no job, so it may run on a node that is in use.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.run:
            raise BadValue("`run` is empty", "Name a program")
        if (self.figure or self.figure_unit) and not self._bounds:
            raise BadValue("the figure has no limit", "Add `min` or `max`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise BadValue("`min` is above `max`", "Swap them")
        return self

    @property
    def loads(self) -> bool:
        return not self.on_busy_nodes

    @property
    def _program(self) -> str:
        return PurePosixPath(self.run[0]).name

    @property
    def _metric(self) -> str:
        return (self.figure or "").rstrip(":= ") or self._program

    @property
    def _bounds(self) -> list[Limit]:
        bounds = (("min", self.min), ("max", self.max))
        given = ({key: bound, "basis": f"`{key}`"} for key, bound in bounds if bound is not None)
        return [Limit.model_validate({**each, "source": "the step's settings"}) for each in given]

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=self.run[:1], root=self.sudo)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        unit = f" ({self.figure_unit})" if self.figure_unit else ""
        names = (f"{self._metric}{unit}", f"{self._metric}{unit}, also")
        return dict(zip(names, self._bounds, strict=False))

    def hang_s(self, fabric: Fabric) -> float:
        return self.timeout_seconds

    async def collect(self, session: Session, node: Node) -> Output:
        command = Command(self.run, self.timeout_seconds, self.env, self.sudo, simulated=self._simulated())
        answer = await session.ask(node.name, command, together=True)
        # An exit status stands, however much was printed. A figure may be in what was cut.
        whole = answer if self._bounds else replace(answer, output=replace(answer.output, truncated=False))
        return whole.ran().output

    def judge(self, fabric: Fabric, node: Node, output: Output) -> Iterator[Result]:
        if output.exit_status:
            said = last_lines(_COLOUR.sub("", output.stderr.strip() or output.stdout))
            summary = f"On {node.name}, {self._program} exited with status {output.exit_status}{said and ': '}{said}."
            status: Status = "error" if output.exit_status == _CANNOT_EXECUTE else "fail"
            yield Result.of(self._metric, self._problem(node, status, summary))
        elif not self._bounds:
            yield passed(self._metric, "exit status 0")
        elif isinstance(figures := self._figures(output), str):
            summary = f"On {node.name}, {self._program} gave no usable figure: {figures}."
            yield Result.of(self._metric, self._problem(node, "error", summary))
        else:
            yield self._judge_figures(node, figures)

    def _figures(self, output: Output) -> list[float] | str:
        """All of them, or why not. One line without its figure may be the one GPU that was not measured."""
        text = _COLOUR.sub("", f"{output.stdout}\n{output.stderr}" if self.figure else output.stdout)
        label = r"(?<!\w)" + r"\s+".join(map(re.escape, self.figure.split())) if self.figure else "^"
        figures = []
        for line in filter(str.strip, text.splitlines()):
            for place in re.finditer(label, line):
                found, shown = _FIGURE.match(line, place.end()), repr(line.strip()[:80])
                if not found or not (self.figure or line[found.end(1) :].strip() in ("", self.figure_unit)):
                    return f"{shown} has no number after {self.figure!r}" if self.figure else f"{shown} is not a number"
                unit = found[2].rstrip(".)") if re.match(r"[^\W\d]|%", found[2]) else None
                if unit and self.figure_unit and unit != self.figure_unit.split()[0]:
                    return f"{shown} is not in {self.figure_unit}"
                figures.append(float(found[1]))
        return figures or (f"no line has {self.figure!r}" if self.figure else "it printed nothing")

    def _judge_figures(self, node: Node, figures: list[float]) -> Result:
        def room(pair: tuple[float, Limit]) -> float:
            value, limit = pair
            return value - limit.min if limit.min is not None else (limit.max or 0) - value

        worst = min(((value, limit) for value in figures for limit in self._bounds), key=room)
        (value, limit), unit = worst, self.figure_unit
        reason = f"the worst of {len(figures)} figures" if len(figures) > 1 else ""
        result = Result(metric=self._metric, status="pass", value=value, unit=unit, limit=limit, reason=reason)
        what = f"{self._metric} " if self.figure else ""
        summary = (
            f"On {node.name}, {self._program} gives {what}{amount(value, unit)}; the limit is {limit.describe(unit)}."
        )
        return result.showing(self._problem(node, "fail", summary) if room(worst) < 0 else None)

    def _problem(self, node: Node, status: Status, summary: str) -> Problem:
        cause, advice = (_FAILED, self.advice) if status == "fail" else (causes.TOOL_FAILED, None)
        remedy = advice or RUN_BY_HAND
        return fault(cause, [node.name], summary, remedy, status)

    def _simulated(self) -> Simulated:
        """Nothing is known of the program, so a figure is put just inside the limit, or just outside."""
        if not self._bounds:
            return Simulated(Output(), Output(stderr="simulated failure\n", exit_status=1))
        bound, inwards = (self.min, 1) if self.min is not None else (self.max or 0, -1)
        step = inwards * (abs(bound) / 10 or 1)
        good = (self.min + self.max) / 2 if self.min is not None and self.max is not None else bound + step
        lines = (f"{self.figure or ''} {value:.12g}\n".lstrip() for value in (good if bound else bound, bound - step))
        return Simulated(*map(Output, lines))
