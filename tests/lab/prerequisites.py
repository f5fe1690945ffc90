"""What a lab needs from the machine that runs it."""

import os
import shutil
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "railcheck"
# Programs whose Debian package has another name.
PACKAGES = {
    "apt-get": "apt",
    "chromedriver": "chromium-driver",
    "clush": "clustershell",
    "ib_write_bw": "perftest",
    "ip": "iproute2",
    "mke2fs": "e2fsprogs",
    "munged": "munge",
    "nft": "nftables",
    "nsenter": "util-linux",
    "pdftotext": "poppler-utils",
    "pgrep": "procps",
    "ping": "iputils-ping",
    "promtool": "prometheus",
    "ps": "procps",
    "qemu-system-x86_64": "qemu-system-x86",
    "runuser": "util-linux",
    "salloc": "slurm-client",
    "setpriv": "util-linux",
    "ss": "iproute2",
    "ssh": "openssh-client",
    "ssh-add": "openssh-client",
    "ssh-agent": "openssh-client",
    "ssh-keygen": "openssh-client",
    "sshd": "openssh-server",
    "systemctl": "systemd",
    "systemd-analyze": "systemd",
    "tc": "iproute2",
    "unshare": "util-linux",
    "useradd": "passwd",
    "vtysh": "frr",
}


def missing(programs=(), root=False):
    """One sentence that names everything this machine lacks, or an empty string."""
    lacking = [f"{name} (Debian package {PACKAGES.get(name, name)})" for name in programs if not shutil.which(name)]
    if root and (os.name != "posix" or os.geteuid() != 0):
        lacking.append("root privileges")
    return f"This lab needs: {', '.join(lacking)}." if lacking else ""


def unavailable(reason):
    """Skip, except in CI, where a skipped lab would pass unnoticed."""
    message = f"{reason} `.ci/install --all` installs every lab's programs."
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message, allow_module_level=True)


def require(programs=(), root=False):
    if reason := missing(programs, root):
        unavailable(reason)
