"""Faults inside a GPU, from before the run and from its middle."""

from tests.faults.small import FOUR_WITH_GPUS, STATIONS, WORKSTATION

TABLES = {
    "gpu-health-pair": (
        STATIONS,
        [
            ("xid@b:gpu0=79", "b:gpu0"),
            ("xid@a:gpu0=79,40s", "a:gpu0"),
            ("xid@a:gpu0=31,40s", ""),
            ("ecc-uncorrected@a:gpu0=40s", "a:gpu0"),
            ("gpu-throttled@b:gpu0", "b:gpu0"),
        ],
    ),
    "gpu-health-four": (
        FOUR_WITH_GPUS,
        [
            ("xid@c:gpu1=79", "c:gpu1"),
            ("xid@c:gpu0=119", "c:gpu0"),
            ("row-remap-failed@d:gpu1", "d:gpu1"),
            ("gpu-throttled@b:gpu1=hot", "b:gpu1"),
            ("gpu-throttled@b:gpu0=60s", "b:gpu0"),
        ],
    ),
    "gpu-health-workstation": (WORKSTATION, [("gpu-throttled@workstation:gpu2", "workstation:gpu2")]),
}
ALONE = [("gpu-health", "ecc-uncorrected@a:gpu0", "nvidia-smi")]
