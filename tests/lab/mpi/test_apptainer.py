"""`tools.image` under conda-forge's apptainer, as an ordinary user, on hosts that have no MPI of their own."""

import json
import os
import subprocess

import pytest

from tests.lab import tool_image
from tests.lab.mpi.support import AWKWARD, PLAYBOOK, assert_clean, fit_out, start
from tests.lab.namespaces import wait_until
from tests.lab.prerequisites import CACHE, require, unavailable
from tests.rig import stored_text

PREFIX = CACHE / "apptainer"
# The host's own /root hides the cache, which a plain view of the root file system still shows.
SET_UP = f"""
mount --bind / /mnt; mkdir -p {PREFIX}; mount --bind /mnt{PREFIX} {PREFIX}; cp /mnt$image /opt/tools.sif; umount /mnt
ln -s {PREFIX}/bin/* /opt/railcheck/bin; rm /opt/railcheck/bin/nccl_stand_in
mount --bind /dev/null /usr/bin/orterun; mount --bind /dev/null /usr/bin/orted
touch /etc/resolv.conf; install -d -o tester /home/tester/.apptainer; touch /run/sshd.pid
mknod -m 666 /run/fuse c 10 229; mount --bind /run/fuse /dev/fuse
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    require(tool_image.PROGRAMS, root=True)
    if not (PREFIX / "bin/apptainer").exists():
        unavailable("This lab needs apptainer.")
    directory = tmp_path_factory.mktemp("apptainer")
    argv = ["apptainer", "build", directory / "tools.sif", tool_image.root_file_system(directory)]
    env = {"PATH": f"{PREFIX}/bin:{os.defpath}", "HOME": str(directory)}
    subprocess.run(argv, env=env, check=True, capture_output=True)
    return directory / "tools.sif"


@pytest.fixture
def nodes(hosts, image):
    made = hosts(2)
    for host in made:
        fit_out(host)
        host.sh(f"image={image}\n{SET_UP}")
    return made


def run(directory, env, image="/opt/tools.sif"):
    tools = f"{{image: {image}, runtime: apptainer, env: {json.dumps(env)}}}"
    return start(directory, "nodes: n[1-2]\n", PLAYBOOK, tools)


def test_every_rank_starts_in_the_image_with_its_variables(nodes, tmp_path):
    with run(tmp_path, {"STAND_IN_VALUE": AWKWARD}) as railcheck:
        record = json.loads(railcheck.communicate(timeout=200)[0])
    assert [finding["cause"] for finding in record["findings"]] == ["tool-failed"]
    kept = stored_text(tmp_path / "runs")
    # Only the exact value is replaced by its mark.
    for rank in range(4):
        assert json.dumps(f"\t{rank}\t4\t6\tn{rank // 2 + 1}\t<hidden $STAND_IN_VALUE of tools.env>\t")[1:-1] in kept
    assert_clean(nodes)


def test_kill_9_leaves_no_container(nodes, tmp_path):
    with run(tmp_path, {"STAND_IN_HOLD": "1", "TICKET": "PRIVATE"}) as railcheck:
        started = wait_until(lambda: all("/all_reduce_perf_mpi" in " ".join(n.processes()) for n in nodes), 120)
        shown = " ".join(line for node in nodes for line in node.processes())
        railcheck.kill()
    assert started
    assert "PRIVATE" not in shown
    assert_clean(nodes)


@pytest.mark.parametrize(("image_path", "cause"), [("/opt/no.sif", "image-missing"), ("/etc/hosts", "runtime-refused")])
def test_an_image_that_cannot_be_run_is_one_finding(nodes, tmp_path, image_path, cause):
    with run(tmp_path, {}, image_path) as railcheck:
        record = json.loads(railcheck.communicate(timeout=200)[0])
    assert [finding["cause"] for finding in record["findings"]] == [cause], record["findings"]
