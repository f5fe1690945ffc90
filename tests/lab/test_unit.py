"""The unit that --persist writes, given to the real systemd's tools in a directory of its own."""

import subprocess

import pytest

from orchestrator.changes import unit
from tests.lab.prerequisites import require

NAMES = ["enP1p3s0f0np0", "rail-0.a", "-a'b\"%n$X\\", ".é;@"]


@pytest.fixture(autouse=True)
def installed():
    require(["systemd-analyze", "systemctl"])


def run(*argv):
    return subprocess.run(argv, capture_output=True, text=True, timeout=60)


def text(netdev):
    commands = [("-/bin/true", "-i", netdev), unit.tos_command("/bin/echo", netdev, 1, "106")]
    return unit.text(netdev, f"/sys/devices/pci0000:00/net/{netdev}", commands)


@pytest.mark.parametrize("netdev", NAMES)
def test_systemd_reads_an_interfaces_name_as_text(tmp_path, netdev):
    (file := tmp_path / unit.name(netdev)).write_text(text(netdev))
    checked = run("systemd-analyze", "verify", file)
    assert (checked.returncode, "railcheck" in checked.stderr) == (0, False), checked.stderr
    dump = run("env", "SYSTEMD_LOG_LEVEL=debug", "systemd-analyze", "verify", file).stdout
    # systemd turns $$ into $ only when it runs the command.
    quoted = netdev.replace("$", "$$")
    for special in '\\"$':
        quoted = quoted.replace(special, f"\\{special}")
    assert any(f"/bin/true -i {form}\n" in dump for form in (quoted, f'"{quoted}"'))
    assert f"ConditionPathExists: /sys/devices/pci0000:00/net/{netdev}/ifindex" in dump
    assert [line.split()[1] for line in dump.splitlines() if "\tBefore: " in line] == ["shutdown.target"]


@pytest.mark.parametrize("netdev", NAMES)
def test_it_is_wanted_by_its_interface_and_leaves_nothing_when_disabled(tmp_path, netdev):
    (file := tmp_path / unit.path(netdev)[1:]).parent.mkdir(parents=True)
    file.write_text(text(netdev))
    assert run("systemctl", "--root", tmp_path, "enable", file.name).returncode == 0
    device = run("systemd-escape", "--path", "--suffix=device", f"/sys/subsystem/net/devices/{netdev}").stdout.strip()
    assert (file.parent / f"{device}.wants" / file.name).is_symlink()
    assert all((tmp_path / link[1:]).is_symlink() for link in unit.links(netdev))
    run("systemctl", "--root", tmp_path, "disable", file.name)
    assert list(file.parent.iterdir()) == [file]
