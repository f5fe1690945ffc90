"""Answers that a recording holds in another shape, since the railcheck that made it divided its questions otherwise."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from orchestrator.record.results import Evidence
from orchestrator.transport.requests import Output, Read, Request, Resolve, Sift


class Pieces:
    def __init__(self, evidence: Iterable[Evidence]) -> None:
        self._by_node: dict[str, list[Evidence]] = defaultdict(list)
        for entry in evidence:
            if entry.ending == "exited" and not entry.truncated:
                self._by_node[entry.node].append(entry)

    def answer(self, node: str, request: Request, scene: str, now_s: float) -> Output | None:
        """None unless every part of the request was asked for: a file that nobody looked for is not an absent one."""
        entries, stdout, stderr = self._by_node[node], "", ""
        if isinstance(request, Sift):
            for subject, command in request.commands.items():
                text = str(command)
                if not (entry := _nearest([each for each in entries if each.command == text], scene, now_s)):
                    return None
                stdout += request.kept(subject, entry.stdout)
                stderr += entry.stderr
            return Output(stdout, stderr)
        if not isinstance(request, Read | Resolve):
            return None
        opening = str(replace(request, patterns=()))
        entries = [entry for entry in entries if entry.command.startswith(opening)]
        for pattern in request.patterns:
            if (lines := _lines(entries, opening, pattern, scene, now_s)) is None:
                return None
            stdout += "".join(f"{line}\n" for line in lines)
        return Output(stdout)


def _lines(entries: Sequence[Evidence], opening: str, pattern: str, scene: str, now_s: float) -> list[str] | None:
    reads: dict[str, list[Evidence]] = defaultdict(list)
    for entry in entries:
        for asked in entry.command.removeprefix(opening).split():
            if _covers(asked, pattern) or _covers(pattern, asked):
                reads[asked].append(entry)
    chosen = [found for each in reads.values() if (found := _nearest(each, scene, now_s))]
    by_file: dict[str, list[str]] = {}
    for entry in sorted(chosen, key=lambda entry: (entry.scene != scene, abs(entry.ended_s - now_s))):
        own = defaultdict(list)
        for line in entry.stdout.split("\n")[:-1]:
            if _covers(pattern, path := line.partition("\t")[0]):
                own[path].append(line)
        by_file = own | by_file
    return [line for lines in by_file.values() for line in lines] if chosen else None


def _covers(pattern: str, path: str) -> bool:
    return pattern.count("/") == path.count("/") and fnmatchcase(path, pattern.replace("[", "[[]"))


def _nearest(entries: Sequence[Evidence], scene: str, now_s: float) -> Evidence | None:
    """Another scene's will do only for a fact that was learned once in the run."""
    usable = [entry for entry in entries if entry.scene == scene] or (entries if len(entries) == 1 else ())
    return min(usable, key=lambda entry: abs(entry.ended_s - now_s), default=None)
