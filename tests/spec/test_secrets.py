"""A secret in an option is held apart from the fabric, and its mark leads back to it."""

import json

import pytest


@pytest.mark.parametrize(
    ("options", "hidden"),
    [
        (["--export=ALL,A=1,HF_TOKEN=s3cret,B=2"], ["s3cret"]),
        (["--export=HF_TOKEN=s3cret's,PGPASSWORD=s3cret-too"], ["s3cret's", "s3cret-too"]),
        (["--export=A=1,HF_TOKEN='s3cret,s3cret'"], ["'s3cret,s3cret'"]),
        (["--registry-password=s3cret"], ["s3cret"]),
        (["--mount=s3://u:s3cret@a", "--mount=s3://u:s3cret@b"], ["s3://u:s3cret@a", "s3://u:s3cret@b"]),
        (["--constraint=h100", "--wckey=lab", "--export=ALL,HF_TOKEN", "--container-image=docker://a/b:1"], []),
    ],
)
@pytest.mark.parametrize("tool", ["salloc", "srun"])
def test_slurm_options(stations, tool, options, hidden):
    fabric = stations(f"slurm: {{{tool}: {json.dumps(options)}}}")
    assert [secret.value for secret in fabric.secrets.values()] == hidden
    assert "s3cret" not in fabric.model_dump_json() + repr(fabric)
    sent = "\n".join(getattr(fabric.slurm, tool))
    for mark, secret in fabric.secrets.items():
        sent = sent.replace(mark, secret.value)
    assert sent.split("\n") == options


def test_a_prefix_hides_a_password_option_and_a_login_in_a_url(stations):
    fabric = stations("tools: {prefix: run --password=s3cret docker://ops:s3cret@hub/image}")
    assert fabric.tools.prefix == (
        "run",
        "--password=<hidden $password of tools.prefix>",
        "<hidden $word of tools.prefix>",
    )
