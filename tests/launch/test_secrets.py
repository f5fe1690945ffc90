"""A secret reaches the nodes, and nothing else."""

from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator import sim
from orchestrator.checks.catalog import CATALOG
from orchestrator.launch import transports
from orchestrator.spec.load import load_fabric
from orchestrator.transport.requests import Command
from tests.rig import STATIONS, stored_text

TOKEN, PASSWORD, KEY = "hf-s3cret-one", """s3cret's "two" $(id)""", "s3cret"
INVENTORY = f"""{STATIONS}
tools:
  env: {{HF_TOKEN: {TOKEN}, Api_Key: {KEY}}}
nccl:
  env:
    NCCL_DB_PASSWORD: {PASSWORD}
"""
STEPS = "steps: [{number: 1, check: write-bw}, {number: 2, check: nccl, with: {collectives: [all_reduce]}}]"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("HF_TOKEN", "abc", True),
        ("PGPASSWORD", "abc", True),
        ("AWS_SECRET_ACCESS_KEY", "abc", True),
        ("ngc_api_key", "abc", True),
        ("https_proxy", "http://ops:abc@proxy:3128", True),
        ("HUB", "hf_" + "a" * 30, True),
        ("NCCL_PLUGIN_LICENCE", "abc", True),
        ("NCCL_DEBUG_FILE", "https://logs.example/?key=abc", True),
        ("OMPI_MCA_mca_base_env_list", "KEY=abc", True),
        ("PIN", "7391", True),
        ("NCCL_IB_PKEY", "0x7fff", False),
        ("NCCL_IB_HCA", "=mlx5_0:1,mlx5_1:1", False),
        ("OMPI_MCA_btl", "^openib", False),
        ("TOKENIZERS_THREADS", "16", False),
        ("DISABLE_IMPLICIT_TOKEN", "1", False),
        ("LD_LIBRARY_PATH", "/opt/lib", False),
    ],
)
def test_what_counts_as_a_secret(tmp_path, name, value, secret):
    env = f"env: {{{name}: '{value}'}}"
    tools = f"tools: {{{env}, prefix: 'docker run -e {name}={value} --env={name}={value} image'}}"
    (tmp_path / "f.yaml").write_text(f"{STATIONS}{tools}\nnccl: {{{env}}}")
    fabric = load_fabric(tmp_path / "f.yaml", CATALOG)
    assert [each.value for each in fabric.secrets.values()] == [value] * 3 * secret
    assert not secret or value not in fabric.model_dump_json() + repr(fabric)


@pytest.fixture
def arrived(monkeypatch):
    """Every variable that reached a node. The nodes stand behind the SSH transport, and print what they are given."""
    words = set()

    class Telltale(sim.Simulator):
        async def _execute(self, process, command: Command):
            given = [*map("=".join, command.env.items()), *command.argv]
            words.update(given)
            output = await super()._execute(process, command)
            return replace(output, stderr=output.stderr + "".join(f"{word}\n" for word in given if "s3cret" in word))

    work = transports.Cancellable.__init__
    monkeypatch.setattr(transports.Cancellable, "__init__", lambda self, **_: work(self, virtual_time=True))
    monkeypatch.setattr(transports.choose, "connect", lambda fabric, **_: Telltale(fabric))
    return words


def test_secrets_arrive_and_are_kept_nowhere(railcheck, arrived, monkeypatch):
    monkeypatch.setenv("RAILCHECK_SUDO_PASSWORD", "s3cret-sudo")
    Path("fabric.yaml").write_text(INVENTORY)
    Path("steps.yaml").write_text(STEPS)
    first = railcheck("run", "steps.yaml", "-i", "fabric.yaml")
    assert first.exit_status == 0, first.stdout
    assert "# NCCL_DB_PASSWORD is hidden" in first.stdout
    for setting in (f"HF_TOKEN={TOKEN}", f"Api_Key={KEY}", f"DB_PASSWORD={PASSWORD}"):
        assert any(word.endswith(setting) for word in arrived)
    assert not [word for word in arrived if "<hidden" in word]

    resumed = railcheck("run", "--resume", "latest", "--json")
    assert all(result["carried_from"] for result in resumed.json["steps"][0]["results"])
    original = resumed.json["resumed_from"]
    # A replay needs neither the old token nor the new.
    Path("fabric.yaml").write_text(INVENTORY.replace(TOKEN, f"{TOKEN}-renewed"))
    outcomes = [
        first,
        resumed,
        railcheck("plan", "-i", "fabric.yaml", "--json"),
        railcheck("run", "--replay", original),
    ]
    Path("fabric.yaml").unlink()
    outcomes += [railcheck("run", "--replay", original), railcheck("report", original)]
    assert [outcome.exit_status for outcome in outcomes] == [0] * len(outcomes)

    stored = [stored_text()]
    assert any("HF_TOKEN=<hidden" in text for text in stored)
    assert not [text for text in (*stored, *(each.stdout + each.stderr for each in outcomes)) if "s3cret" in text]
