from pathlib import Path

from orchestrator.spec.shipped import shipped


def test_each_example_is_listed_with_what_it_is(railcheck):
    listed = railcheck("example", "--json").json["examples"]
    assert [example["name"] for example in listed if example["describes"]] == list(shipped("example"))


def test_copying_them_all_brings_every_file_of_the_folder(railcheck):
    for name in shipped("example"):
        assert railcheck("example", name, "-o", "new/place").exit_status == 0

    def content(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}

    assert content(Path("new/place")) == content(shipped("example")["two-stations"].parent)


def test_nothing_is_written_if_one_file_exists_unless_forced(railcheck):
    mine = Path("matrices/sixteen-nodes.yaml")
    mine.parent.mkdir()
    mine.write_text("mine")
    assert railcheck("example", "sixteen-nodes", "--json").json["error"]["code"] == "file-exists"
    assert (mine.read_text(), Path("sixteen-nodes.yaml").exists()) == ("mine", False)
    assert railcheck("example", "Sixteen-Nodes", "--force").exit_status == 0
    assert mine.read_text() != "mine"


def test_a_misspelt_name_gets_the_nearest(railcheck):
    outcome = railcheck("example", "two-statoins")
    assert (outcome.exit_status, "two-stations" in outcome.stderr) == (2, True)
