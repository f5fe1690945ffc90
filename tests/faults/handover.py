"""Faults of version."""

from importlib.resources import files

from tests.faults.small import FOUR_WITH_GPUS, STATIONS

_FIRMWARE = ["check: access", "check: firmware, needs: [1]"]
_NODE_ITEMS = ("kernel", "nic_driver", "rdma_core", "nic_psid", "gpu_driver", "gpu_vbios", "nccl")

TABLES = {
    "versions": (
        f"{FOUR_WITH_GPUS}switches: {{nodes_per_leaf: 4}}\n",
        [
            ("firmware-skew@b", "b"),
            ("firmware-skew@b:rail1", "b:rail1"),
            ("firmware-skew@c:rail0=cable_firmware", "c:rail0"),
            ("firmware-skew@c:rail0=cable_part", ""),
            ("firmware-skew@d:gpu1", "d:gpu1"),
            *((f"firmware-skew@a={item}", "a") for item in _NODE_ITEMS),
        ],
        _FIRMWARE,
    ),
    "spares": (STATIONS, [("part-replaced@a", "")]),
}
WARNINGS = {"firmware-skew"}
ATTENDED = {"manual"}
_MATRIX = files("playbooks").joinpath("examples/matrices/sixteen-nodes.yaml")
_APPROVED = f"platform: hgx-b200\nnodes: [a, b]\nsettings: {{firmware: {{matrix: '{_MATRIX}'}}}}\n"
ALONE = [("firmware", "firmware-skew@a", "nvidia-smi", _APPROVED)]
