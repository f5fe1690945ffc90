"""No value of the user's is recorded unless it is known to be harmless, and hiding one never changes a verdict."""

import subprocess
from pathlib import Path

import pytest

from orchestrator.probes.prefix import wrapped
from tests.rig import stored_text
from tests.verdicts.lasting import PAIR, lasting

INVENTORY = f"""{PAIR}tools:
  env:
    all_proxy: ops:PRIVATEproxy1@127.0.0.1:9
    SITE_TICKET: PRIVATEticket2
    MIRROR: https://PRIVATEmirror3@127.0.0.1/m?sig=PRIVATEquery4
  prefix: launcher --login PRIVATEword5 --env B=2,LICENCE=PRIVATElist6 -kPRIVATEshort7 PRIVATEalone8
nccl: {{env: {{NCCL_VENDOR_CODE: PRIVATEnccl9, NCCL_IB_TIMEOUT: 22}}}}
"""
STEPS = """steps:
  - {number: 1, check: preflight}
  - {number: 2, check: gpudirect-bw}
  - {number: 3, check: nccl, with: {collectives: [all_reduce]}}
"""


def everything_kept(outcomes):
    files = [stored_text()]
    return "".join([*files, *(each.stdout + each.stderr for each in outcomes)])


def test_nothing_private_reaches_a_file_a_report_or_the_terminal(railcheck, monkeypatch):
    nodes, arrived = lasting(monkeypatch, INVENTORY), []

    def tell(command):
        arrived.append(words := " ".join([*map("=".join, command.env.items()), *command.argv]))
        # Tools repeat their command line, and pieces of it.
        return f"{words}\nno route to PRIVATEmirror3@127.0.0.1\n" if "PRIVATE" in words else ""

    nodes.tell = tell
    Path("steps.yaml").write_text(STEPS)
    outcomes = [railcheck("run", "steps.yaml"), railcheck("plan", "--json"), railcheck("run", "--replay", "latest")]
    outcomes += [railcheck("report", "latest", "--format", kind) for kind in ("html", "md", "csv", "junit")]
    assert [outcome.exit_status for outcome in outcomes] == [0] * len(outcomes), outcomes[0].stdout
    assert "PRIVATE" not in everything_kept(outcomes)
    assert "export NCCL_IB_TIMEOUT=22" in outcomes[0].stdout
    assert any("launcher --login PRIVATEword5 --env B=2,LICENCE=PRIVATElist6" in words for words in arrived)
    assert not [words for words in arrived if "<hidden" in words]


def test_a_hidden_value_that_the_tools_print_anyway_spoils_no_measurement(railcheck, monkeypatch):
    values = ["tower-left", "mlx5_0", "192.168.100.1", "Ethernet", "all_reduce_perf", "/usr/bin", "65536", "GB300"]
    env = ", ".join(f"SITE_{number}: {value}" for number, value in enumerate(values))
    lasting(monkeypatch, PAIR.replace("[a,", "[tower-left,") + f"tools: {{env: {{{env}}}}}")
    record = railcheck("run", "--json").json
    assert (record["verdict"], record["findings"]) == ("pass", [])


def test_nothing_is_carried_over_once_a_hidden_value_may_have_changed(railcheck):
    def carried():
        record = railcheck("run", "--resume", "latest", "--json").json
        return any(result["carried_from"] for step in record["steps"] for result in step["results"])

    Path("fabric.yaml").write_text(f"{PAIR}tools: {{env: {{SITE_MODE: fast}}}}")
    railcheck("run", "--sim", "--steps", "8")
    assert carried()
    Path("fabric.yaml").write_text(f"{PAIR}tools: {{env: {{SITE_MODE: slow}}}}")
    assert not carried()


@pytest.mark.parametrize(
    "mistake",
    [
        "tools: {env: TOKEN=PRIVATE}",
        "tools: {env: {TOKEN=PRIVATE}}",
        "tools: {Env: {TOKEN=PRIVATE: 1}}",
        'nccl: {env: {TOKEN: "PRIVATE\\t"}}',
        "tools: {prefix: TOKEN=PRIVATE docker}",
        'tools: {prefix: "wrap -p \'PRIVATE"}',
        "slurm: {srun: [--password PRIVATE]}",
    ],
)
def test_a_mistake_is_reported_by_its_line_without_the_value(railcheck, mistake):
    Path("fabric.yaml").write_text(PAIR + mistake)
    outcome = railcheck("plan", "--json")
    assert [problem["line"] for problem in outcome.json["error"]["problems"]] == [3]
    assert "PRIVATE" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("platform", ["dgx-station-gb300", "gb200-nvl72"])
def test_the_printed_environment_is_fit_for_a_job(railcheck, platform):
    own = "tools: {env: {LD_LIBRARY_PATH: /opt/tests/lib}}\nnccl: {env: {NCCL_IB_TIMEOUT: 22}}"
    domains = "gpus: {nvlink_nodes: 2}\n" if "nvl" in platform else ""
    Path("fabric.yaml").write_text(f"platform: {platform}\nnodes: [a, b]\n{domains}{own}")
    Path("steps.yaml").write_text("steps: [{number: 1, check: nccl, with: {collectives: [all_reduce]}}]")
    shown = railcheck("run", "steps.yaml", "--sim").stdout
    kept = {name for env in railcheck("show", "latest", "--json").json["nccl_env"].values() for name in env}
    assert {"NCCL_IB_HCA", "NCCL_SOCKET_IFNAME", "NCCL_IB_TIMEOUT"} <= kept
    assert all(f"{name}=" in shown for name in kept)
    for unfit in ("NCCL_ALGO", "CUDA_VISIBLE_DEVICES", "NCCL_MNNVL_ENABLE", "LD_LIBRARY_PATH"):
        assert unfit not in f"{shown} {kept}"


@pytest.mark.parametrize(
    ("prefix", "told", "own"),
    [
        ("[]", "", {}),
        ("launcher --quiet", "launcher --quiet sh", {}),
        (
            "sudo docker run -e A=PRIVATEa --env=B=PRIVATEb image",
            "sudo --preserve-env=A,B,SITE_TICKET docker run -e SITE_TICKET -e A --env=B image",
            {"A": "PRIVATEa", "B": "PRIVATEb"},
        ),
        ("env A=PRIVATEa enroot start image", "enroot start -e SITE_TICKET image", {"A": "PRIVATEa"}),
        ("apptainer exec --cleanenv image", "APPTAINER_NO_EVAL=1", {"APPTAINERENV_SITE_TICKET": "PRIVATE"}),
    ],
)
def test_a_hidden_variable_is_on_no_command_line_that_other_users_could_read(railcheck, monkeypatch, prefix, told, own):
    tools = f"tools: {{env: {{SITE_TICKET: PRIVATE}}, prefix: {prefix}}}"
    nodes, commands = lasting(monkeypatch, PAIR + tools), []
    nodes.tell = lambda command: commands.append(command) or ""
    assert railcheck("run").exit_status == 0
    assert not [command for command in commands if "PRIVATE" in " ".join(command.argv)]
    copies = [command for command in commands if "nvbandwidth" in command.argv and "-t" in command.argv]
    assert {command.env["SITE_TICKET"] for command in copies} == {"PRIVATE"}
    assert all(told in " ".join(command.argv) and own.items() <= command.env.items() for command in copies)


def test_a_prefix_that_drops_a_hidden_variable_is_named_and_starts_nothing():
    def started(*prefix):
        words = wrapped(prefix, {"SITE_TICKET": "<hidden $1>"}, "printenv", "SITE_TICKET")
        return subprocess.run(words, capture_output=True, text=True, check=False)

    assert started("nice").stdout == "<hidden $1>\n"
    assert "SITE_TICKET: was not passed on by tools.prefix" in started("env", "-i").stderr
