"""Narrows a failed job to the nodes at fault: by halves, and then each suspect with a partner that is known good."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.record.results import Problem, Result, node_of

Names = tuple[str, ...]
Trial = Callable[[Sequence[Names]], Awaitable[Sequence[Result]]]
"""Runs the failed test on each of these groups, side by side."""

_SMALLEST_HALVED = 4
# Each round may cost a timeout. With few good nodes, the suspects that are left stay suspects.
_MOST_ROUNDS = 3


@dataclass(frozen=True)
class Blame:
    nodes: Names
    problem: Problem
    retest: Result | None = None
    """The smaller test that showed it, if it took one."""


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _nodes(problem: Problem) -> Names:
    return tuple(dict.fromkeys(map(node_of, problem.parts)))


def _told(group: Names, problem: Problem) -> bool:
    """Whether the failure itself says which nodes are at fault."""
    return len(group) == 1 or not (problem.undecided or len(_nodes(problem)) >= len(group))


def _within(problem: Problem, nodes: Names, more: str, *, undecided: bool) -> Problem:
    """The problem, put down to these nodes alone."""
    named = set(nodes)
    parts = tuple(part for part in problem.parts if node_of(part) in named) or nodes
    suspects = tuple(suspect.model_copy(update={"parts": parts}) for suspect in problem.suspects)
    summary = f"{problem.summary} {more}"
    return problem.model_copy(update={"parts": parts, "summary": summary, "suspects": suspects, "undecided": undecided})


@dataclass
class _Search:
    trial: Trial
    good: list[str]
    position: Mapping[str, int]
    blames: list[Blame] = field(default_factory=list)
    together: list[Names] = field(default_factory=list)
    """The groups that fail though their parts do not."""
    small: list[Names] = field(default_factory=list)

    async def _run(self, groups: Sequence[Names]) -> dict[Names, Result]:
        """The groups that failed. The nodes of the others are good from now on."""
        results = dict(zip(groups, await self.trial(groups), strict=True))
        passed = [node for group, result in results.items() if not result.problem for node in group]
        self.good = list(dict.fromkeys([*self.good, *passed]))
        return {group: result for group, result in results.items() if result.problem}

    def _settled(self, group: Names, result: Result) -> bool:
        if result.problem and _told(group, result.problem):
            self.blames.append(Blame(_nodes(result.problem), result.problem, result))
            return True
        return False

    async def halve(self, groups: Sequence[Names]) -> None:
        while groups:
            self.small += [group for group in groups if len(group) < _SMALLEST_HALVED]
            halves = {g: (g[: len(g) // 2], g[len(g) // 2 :]) for g in groups if len(g) >= _SMALLEST_HALVED}
            failed = await self._run([half for both in halves.values() for half in both]) if halves else {}
            self.together += [group for group, both in halves.items() if failed.keys().isdisjoint(both)]
            groups = [half for half, result in failed.items() if not self._settled(half, result)]

    @property
    def _blamed(self) -> set[str]:
        return {node for blame in self.blames for node in blame.nodes}

    async def find_a_good_pair(self, nodes: Sequence[str]) -> None:
        """Where nothing has passed, try these nodes in pairs that they have not yet been in, the suspects last."""
        suspects = {node for group in self.small for node in group}
        tried = set(map(frozenset, self.small))
        for _ in range(_MOST_ROUNDS if suspects else 0):
            blamed = self._blamed
            free, pairs = sorted((node for node in nodes if node not in blamed), key=suspects.__contains__), []
            while free and not self.good:
                node = free.pop(0)
                if partner := next((other for other in free if frozenset((node, other)) not in tried), None):
                    free.remove(partner)
                    pairs.append((node, partner))
            if not pairs:
                return
            tried.update(map(frozenset, pairs))
            for pair, result in (await self._run(pairs)).items():
                self._settled(pair, result)

    async def pair_with_good(self) -> None:
        """The nearest partner is the likeliest to be on the same leaves."""
        for _ in range(_MOST_ROUNDS):
            free, cleared = list(self.good), {*self.good, *self._blamed}
            pairs: list[Names] = []
            for node in [node for group in self.small for node in group if node not in cleared][: len(free)]:
                distances = [abs(self.position[other] - self.position[node]) for other in free]
                pairs.append((node, free.pop(distances.index(min(distances)))))
            if not pairs:
                break
            for (node, partner), result in (await self._run(pairs)).items():
                if result.problem and not self._settled((node, partner), result):
                    more = f"That was {node} paired with {partner}, which passes with other nodes."
                    self.blames.append(Blame((node,), _within(result.problem, (node,), more, undecided=False), result))
        good = set(self.good)
        self.together += [group for group in self.small if good.issuperset(group)]

    def conclude(self, job: Names, problem: Problem) -> list[Blame]:
        own = set(job)
        blames = [blame for blame in self.blames if not own.isdisjoint(blame.nodes)]
        named = {node for blame in blames for node in blame.nodes}
        if len(blames) > 1 and named >= own and len({blame.problem.cause for blame in blames}) == 1:
            more = "Each of its nodes fails with other partners too, so look at what they share."
            return [Blame(job, _within(problem, job, more, undecided=False))]
        if together := tuple(node for group in self.together if group[0] in own for node in group):
            more = (
                f"In smaller groups {_listed(together)} all pass, so no one node is at fault: it lies in what joins "
                "them, such as their switches' uplinks, or it comes and goes."
            )
            blames.append(Blame(together, _within(problem, together, more, undecided=False)))
        cleared = {*named, *self.good}
        left = tuple(node for group in self.small if group[0] in own for node in group if node not in cleared)
        if left and len(left) < len(job):
            more = f"It was narrowed to {_listed(left)}, and there were too few good partners to go further."
            blames.append(Blame(left, _within(problem, left, more, undecided=True)))
        return blames or [Blame(job, problem)]


async def bisect(
    failed: Mapping[Names, Problem], good: Sequence[str], order: Sequence[str], trial: Trial
) -> dict[Names, list[Blame]]:
    """For each failed job, what is to blame. `good` nodes have passed the same test, and `order` is the design's."""
    search = _Search(trial, list(good), {name: position for position, name in enumerate(order)})
    told = {job for job, problem in failed.items() if _told(job, problem)}
    search.blames += [Blame(_nodes(problem), problem) for job, problem in failed.items() if job in told]
    await search.halve([job for job in failed if job not in told])
    await search.find_a_good_pair([node for job in failed for node in job])
    await search.pair_with_good()
    return {job: search.conclude(job, problem) for job, problem in failed.items()}
