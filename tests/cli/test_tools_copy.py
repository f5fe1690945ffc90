"""`tools copy` and its `revert`, on this machine's /bin/sh, with a home directory for each node."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.engine import copies
from orchestrator.engine.stalls import Stalls
from orchestrator.launch import transports
from orchestrator.transport.passwords import PromptQueue
from orchestrator.transport.shell import CutOff, ShellTransport
from orchestrator.transport.via_program import ProgramConnector
from tests.transport.support import lengthen_intervals

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the supervisor runs on Linux")
SCRIPT = "#!/bin/sh\necho {}\n"


class Homes(ProgramConnector):
    async def argv(self, node, command):
        return ["env", f"HOME={Path.cwd()}/{node}", f"PATH={Path.cwd()}/fakes/{node}:{os.defpath}", "sh"]

    def failure(self, node, exit_status, stderr):
        return None


@pytest.fixture(autouse=True)
def nodes(railcheck, monkeypatch):
    lengthen_intervals(monkeypatch)
    monkeypatch.setattr(
        transports.choose, "connect", lambda fabric, **_: ShellTransport(Homes(), (), PromptQueue(None))
    )
    Path("fabric.yaml").write_text("platform: dgx-station-gb300\nnodes: [a, b]\n")
    for name in ("a", "b", "mine"):
        Path(name).mkdir()
    write("mine/nvbandwidth", SCRIPT.format("new"))


def write(path, text, mode=0o755):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(mode)


def tree(node):
    return {str(path.relative_to(node)): path.is_file() and path.read_bytes() for path in Path(node).rglob("*")}


def names(directory):
    return [path.name for path in Path(directory).iterdir()]


def says(node, name):
    return subprocess.run([Path(node, ".railcheck/bin", name).absolute()], capture_output=True, text=True).stdout


def copy(railcheck):
    done = railcheck("tools", "copy", "mine", "--json")
    assert done.exit_status == (0 if done.json["copied"] else 3)
    return done.json


def outcomes(done):
    return [node["outcome"] for node in done["nodes"]]


def test_programs_arrive_whole_and_revert_leaves_no_trace(railcheck):
    odd = ["-n", "a b'c\"$(d)*\\é"]
    for name in odd:
        write(f"mine/bin/{name}", SCRIPT.format("odd"), 0o644)
    Path("mine/large").write_bytes(b"#!" + random.Random(1).randbytes(2_000_001))
    for name in ("README", "grep", "two\nlines", "src/x"):
        write(f"mine/{name}", "words" if name == "README" else SCRIPT)
    done = copy(railcheck)
    assert (outcomes(done), sorted(done["skipped"])) == (["copied"] * 2, ["README", "grep", "src", "two\nlines"])
    assert [says("b", name) for name in ("nvbandwidth", *odd)] == ["new\n", "odd\n", "odd\n"]
    assert (tree("a/.railcheck/bin")["large"], names("a/.railcheck")) == (Path("mine/large").read_bytes(), ["bin"])
    assert outcomes(copy(railcheck)) == ["present"] * 2
    assert railcheck("runs", "--json").json == {"runs": [], "copies": [{"run_id": done["run_id"], "changes": 8}]}
    undone = railcheck("revert", "latest", "--json").json
    assert (undone["run_id"], undone["reverted"], undone["remaining"]) == (done["run_id"], True, [])
    assert (tree("a"), tree("b")) == ({}, {})


def test_what_was_there_comes_back_and_what_has_changed_since_stays(railcheck):
    write("mine/other", SCRIPT.format("new"))
    write("a/.railcheck/bin/nvbandwidth", SCRIPT.format("old"), 0o700)
    write("a/.railcheck/bin/other", SCRIPT.format("new"))
    before = tree("a")
    copy(railcheck)
    assert says("a", "nvbandwidth") == "new\n"
    Path("b/.railcheck/bin/other").unlink()
    write("b/.railcheck/bin/other", SCRIPT.format("theirs"))
    undone = railcheck("revert", "--all")
    assert (undone.exit_status, tree("a"), names("b/.railcheck/bin")) == (0, before, ["other"])
    assert Path("a/.railcheck/bin/nvbandwidth").stat().st_mode & 0o777 == 0o700
    assert "changed since" in undone.stdout


def test_a_later_copy_has_to_be_reverted_first(railcheck):
    first = copy(railcheck)["run_id"]
    write("mine/nvbandwidth", SCRIPT.format("newer"))
    copy(railcheck)
    assert (railcheck("revert", first).exit_status, says("a", "nvbandwidth")) == (3, "newer\n")
    assert (railcheck("revert", "--all").exit_status, tree("a")) == (0, {})


def test_a_later_copy_is_noticed_through_another_node_of_the_same_home(railcheck):
    Path("b").rmdir()
    Path("b").symlink_to("a")
    copied = []
    for node in "ab":
        Path("fabric.yaml").write_text(f"platform: dgx-station-gb300\nnodes: [{node}]\nrails: []\n")
        write("mine/nvbandwidth", SCRIPT.format(node))
        copied.append(copy(railcheck)["run_id"])
    assert railcheck("revert", copied[0]).exit_status == 3
    assert (railcheck("revert", "--all").exit_status, tree("a")) == (0, {})


def test_a_file_is_not_removed_where_the_earlier_one_cannot_be_put_back(railcheck):
    write("a/.railcheck/bin/nvbandwidth", SCRIPT.format("old"))
    shutil.rmtree(f"a/.railcheck/copy-{copy(railcheck)['run_id']}")
    undone = railcheck("revert", "latest")
    assert (says("a", "nvbandwidth"), "no earlier one" in " ".join(undone.stdout.split())) == ("new\n", True)


def test_nodes_that_share_a_home_get_one_copy(railcheck):
    Path("b").rmdir()
    Path("b").symlink_to("a")
    write("a/.railcheck/bin/nvbandwidth", SCRIPT.format("old"))
    before = tree("a")
    assert sorted(outcomes(copy(railcheck))) == ["copied", "present"]
    assert (railcheck("revert", "latest").exit_status, tree("a")) == (0, before)


@pytest.mark.parametrize(
    ("program", "script", "reason"),
    [
        ("uname", "echo s390x", "and the node is s390x"),
        ("df", "echo disk 9 9 0 100% /", "has 0.0 free"),
        ("dd", "cat >/dev/null; echo 'dd: No space left on device' >&2; exit 1", "No space left"),
        ("base64", "cat", "another hash"),
    ],
)
def test_a_node_that_cannot_take_them_is_left_as_it_was(railcheck, program, script, reason):
    shutil.copy("/bin/echo", "mine/ib_write_bw")
    write(f"fakes/b/{program}", f"#!/bin/sh\n{script}\n")
    done = copy(railcheck)
    assert (outcomes(done), done["changes_in_place"], tree("b")) == (["copied", "failed"], 2, {})
    assert reason in done["nodes"][1]["reason"]


def test_a_copy_that_was_cut_short_is_reverted(railcheck, monkeypatch):
    write("a/.railcheck/bin/nvbandwidth", SCRIPT.format("old"))
    before = tree("a")

    async def killed(*_):
        raise OSError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(copies, "_PLACE", copies._PLACE.replace("mv -fT", "exit 1; mv -fT"))
        patch.setattr(copies, "_undo", killed)
        Path("fabric.yaml").write_text("platform: dgx-station-gb300\nnodes: [a]\nrails: []\n")
        assert railcheck("tools", "copy", "mine").exit_status != 0
    assert not Path("a/.railcheck/bin/nvbandwidth").exists()
    assert (railcheck("revert", "latest").exit_status, tree("a")) == (0, before)


def test_every_request_may_be_cut_off_after_it_has_done_its_work(railcheck, monkeypatch):
    write("a/.railcheck/bin/nvbandwidth", SCRIPT.format("old"))
    before, run, asked = tree("a"), ShellTransport.run, set()

    async def stalling(self, node, requests, **options):
        outputs = await run(self, node, requests, **options)
        if (key := (node, *requests)) in asked:
            return outputs
        asked.add(key)
        raise CutOff(node, "The connection was lost.")

    async def at_once(self, cut):
        pass

    monkeypatch.setattr(ShellTransport, "run", stalling)
    monkeypatch.setattr(Stalls, "_log_in", at_once)
    assert (outcomes(copy(railcheck)), says("a", "nvbandwidth")) == (["copied"] * 2, "new\n")
    assert (railcheck("revert", "latest").exit_status, tree("a"), tree("b")) == (0, before, {})


@pytest.mark.parametrize(
    ("docker", "outcome", "reason"),
    [
        (r"printf 'nvbandwidth\t/bin/nvbandwidth\n'", "unusable", "would take nvbandwidth from `tools.image`"),
        ("true", "copied", ""),
        ("false", "copied", "may take nvbandwidth from `tools.image`"),
    ],
)
def test_an_image_that_runs_would_prefer_is_named(railcheck, docker, outcome, reason):
    Path("fabric.yaml").write_text("platform: dgx-station-gb300\nnodes: [a, b]\ngpus: 0\ntools: {image: ours}\n")
    write("fakes/a/docker", f"#!/bin/sh\n{docker}\n")
    node = copy(railcheck)["nodes"][0]
    assert (node["outcome"], reason in node["reason"], bool(node["reason"])) == (outcome, True, bool(reason))


@pytest.mark.parametrize("directory", ["absent", "a", "fabric.yaml"])
def test_a_directory_without_programs_is_refused(railcheck, directory):
    done = railcheck("tools", "copy", directory)
    assert (done.exit_status, directory in done.stderr, Path("runs").exists()) == (2, True, False)
