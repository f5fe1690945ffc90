"""One switch for each rail: a Linux bridge in a network namespace that nothing else can reach."""

import ctypes
import fcntl
import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

TUN = "/dev/net/tun"
_CLONE_NEWNET, _TUNSETIFF, _IFF_TAP_NO_PI = 0x40000000, 0x400454CA, 0x1002


def switch_ports(guests, rails, mtu):
    """By guest number and rail, the descriptor of a tap. The namespace goes when the last of them is closed."""
    # Only the thread that asks for a namespace enters it, with the programs that it starts.
    with ThreadPoolExecutor(1) as apart:
        return apart.submit(_build, guests, rails, mtu).result()


def _build(guests, rails, mtu):
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    taps, orders = {}, []
    for rail in rails:
        orders += [f"link add switch{rail} type bridge mcast_snooping 0", f"link set switch{rail} addrgenmode none"]
        for guest in range(guests):
            name = f"guest{guest}rail{rail}"
            taps[guest, rail] = os.open(TUN, os.O_RDWR)
            fcntl.ioctl(taps[guest, rail], _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TAP_NO_PI))
            orders += [f"link set {name} addrgenmode none", f"link set {name} mtu {mtu} master switch{rail} up"]
        orders.append(f"link set switch{rail} up")
    subprocess.run(["ip", "-batch", "-"], input="\n".join(orders) + "\n", text=True, check=True)
    return taps
