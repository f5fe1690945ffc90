"""The systemd unit that gives a port its RoCE settings at boot.

It is wanted by the interface, so it runs whenever that appears, and by multi-user.target, for an interface that
appeared in the initrd. It requires nothing and nothing is ordered after it, so no boot waits for it or for its port.
"""

import re
from collections.abc import Sequence

from orchestrator.changes.boot import HEADING

DIRECTORY = "/etc/systemd/system"
_RDMA_WAIT_S = 120
# Its arguments are the interface, the port's number, cma_roce_tos and the ToS. The RDMA device comes after the
# interface, and mlx5_N is another one if an earlier card is missing. cma_roce_tos exits 0 when its write fails.
_SET_TOS = f"""for try in $(seq {_RDMA_WAIT_S}); do
for device in /sys/class/infiniband/*; do
[ -e "$device/device/net/$1" ] || grep -qsxFe "$1" "$device/parent" "$device/ports/$2/gid_attrs/ndevs/0" || continue;
modprobe -q rdma_cm;
[ "$("$3" -d "${{device##*/}}" -p "$2" -t "$4")" = "$4" ] && exit 0;
done; sleep 1; done;
echo The RoCE ToS was not set: no RDMA device, or no rdma_cm. >&2; exit 1"""


def _escaped(name: str) -> str:
    """As systemd-escape does to the last part of a path."""
    return re.sub(rb"[^\w.:]", lambda found: rb"\x%02x" % found[0][0], name.encode()).decode()


def name(netdev: str) -> str:
    return f"railcheck-roce-{_escaped(netdev)}.service"


def path(netdev: str) -> str:
    return f"{DIRECTORY}/{name(netdev)}"


def _wanted_by(netdev: str) -> tuple[str, str]:
    return "multi-user.target", f"sys-subsystem-net-devices-{_escaped(netdev)}.device"


def links(netdev: str) -> list[str]:
    """What `systemctl enable` makes."""
    return [f"{DIRECTORY}/{each}.wants/{name(netdev)}" for each in _wanted_by(netdev)]


def tos_command(program: str, netdev: str, number: int, tos: str) -> tuple[str, ...]:
    return "/bin/sh", "-c", _SET_TOS, "railcheck-tos", netdev, str(number), program, tos


def _word(text: str) -> str:
    """One argument of ExecStart, where systemd would otherwise read quotes, escapes, specifiers and variables."""
    if re.fullmatch(r"[\w./,-]+", text, re.ASCII):
        return text
    inner = re.sub(r"['\\\x00-\x09\x0b-\x1f\x7f]", lambda found: rf"\x{ord(found[0]):02x}", text)
    return "'" + inner.replace("%", "%%").replace("$", "$$").replace("\n", " \\\n    ") + "'"


def text(netdev: str, home: str, commands: Sequence[Sequence[str]]) -> str:
    """`home` is the interface's real path in sysfs. Another card that is given its name has another."""
    starts = "".join(f"ExecStart={' '.join(map(_word, argv))}\n" for argv in commands)
    return f"""{HEADING}[Unit]
Description=RoCE settings of the rail port {_escaped(netdev)}, from railcheck
ConditionPathExists={home.replace("%", "%%")}/ifindex
DefaultDependencies=no
After=basic.target openibd.service
Conflicts=shutdown.target
Before=shutdown.target

[Service]
Type=oneshot
TimeoutStartSec={3 * _RDMA_WAIT_S}
{starts}
[Install]
WantedBy={" ".join(_wanted_by(netdev))}
"""
