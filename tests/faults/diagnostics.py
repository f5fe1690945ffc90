"""Faults that only DCGM's diagnostic shows."""

from tests.faults.small import STATIONS

_DIAG = ["check: gpu-diag"]
TABLES = {
    "diag-towers": (STATIONS, [("gpu-slow@b:gpu0=10%", "b:gpu0"), ("dcgm-stopped@a", "a")], _DIAG),
    "diag-servers": (
        "platform: hgx-h100\nnodes: [a, b, c]\n",
        [
            ("gpu-slow@b:gpu3=10%", "b:gpu3"),
            ("gpu-slow@c:gpu7=7%", "c:gpu7"),
            ("gpu-slow@a:gpu0=60%", "a:gpu0"),
            # Healthy GPUs differ by this much at their power limit.
            ("gpu-slow@a:gpu1=3%", ""),
            ("tool-hangs@b=dcgmi", "b"),
        ],
        _DIAG,
    ),
    "diag-beside-health": (
        "platform: hgx-h100\nnodes: [a, b]\n",
        [
            (f"{fault}{when}", "b:gpu2")
            for fault, whens in {
                "xid@b:gpu2=": ("79", "119", "79,300s", "119,300s", "119,760s"),
                "ecc-uncorrected@b:gpu2": ("", "=300s", "=760s"),
                "row-remap-failed@b:gpu2": ("", "=300s"),
                "gpu-throttled@b:gpu2": ("", "=hot", "=760s"),
            }.items()
            for when in whens
        ],
        [*_DIAG, "check: gpu-health"],
    ),
}
INCOMPLETE = {"dcgm-stopped"}
ALONE = [("gpu-diag", "gpu-slow@a:gpu0=10%", "dcgmi")]
