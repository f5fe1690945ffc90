import json
import shutil
import subprocess

import pytest

from parsers import fio, ip_routes
from parsers.errors import NotThisTool

SIDE = {"io_bytes": 16777216, "bw_bytes": 16743728, "bw": 16351, "runtime": 1002}
IDLE = dict.fromkeys(SIDE, 0)
FIO = json.dumps({"fio version": "fio-3.33", "jobs": [{"jobname": "j", "error": 0, "read": IDLE, "write": SIDE}]})


@pytest.mark.parametrize("before", ["", "note: both iodepth >= 1 and synchronous I/O engine are selected {1}\n"])
def test_fio_gives_bytes_and_not_kibibytes(before):
    (job,) = fio.parse(f"{before}{FIO}\n").jobs
    assert (job.write, job.read.moved_bytes) == (fio.Transfer(16777216, 0.016743728, 1.002), 0)


@pytest.mark.parametrize("text", ["", FIO[:-5], "{}", "[]", FIO.replace("1002", "null"), "fio: failed to load engine"])
def test_what_is_not_a_whole_fio_document_is_refused(text):
    with pytest.raises(NotThisTool):
        fio.parse(text)


@pytest.mark.skipif(not shutil.which("fio"), reason="fio is not installed")
def test_the_real_fio_is_understood(tmp_path):
    argv = ["fio", "--output-format=json", "--name=j", "--rw=write", "--size=1m", "--ioengine=null", "--iodepth=2"]
    (job,) = fio.parse(subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True).stdout).jobs
    assert (job.errno, job.write.moved_bytes) == (0, 2**20)


@pytest.mark.parametrize(
    ("entry", "words", "unsaid"),
    [
        ({"dst": "default", "gateway": "10.0.0.1", "flags": ["linkdown"]}, "default via 10.0.0.1", ()),
        (
            {"dst": "10.1.0.0/16", "gateway": "10.0.0.1", "metric": 7, "flags": ["onlink"], "metrics": [{"mtu": 4200}]},
            "10.1.0.0/16 via 10.0.0.1 metric 7 mtu 4200 onlink",
            (),
        ),
        (
            {"dst": "10.0.0.0/24", "table": "100", "protocol": "static", "scope": "link", "prefsrc": "10.0.0.2"},
            "10.0.0.0/24 table 100 proto static scope link src 10.0.0.2",
            (),
        ),
        ({"dst": "10.1.0.0/16", "nhid": 4, "metrics": [{"initcwnd": 10}]}, "10.1.0.0/16", ("initcwnd", "nhid")),
    ],
)
def test_a_route_is_read_as_the_words_that_add_it(entry, words, unsaid):
    (route,) = ip_routes.parse(json.dumps([entry]))
    assert (" ".join(route.words), route.unsaid) == (words, unsaid)


@pytest.mark.parametrize(
    "text", ["", "{}", "[1]", '[{"gateway": "10.0.0.1"}]', '"dst"', '[{"dst": "a", "metrics": 1}]']
)
def test_what_is_not_a_list_of_routes_is_refused(text):
    with pytest.raises(NotThisTool):
        ip_routes.parse(text)
