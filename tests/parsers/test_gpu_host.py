"""nvidia-smi, lspci and rdma_topo."""

import pytest

from parsers import lspci, nvidia_smi, rdma_topo
from tests.parsers.logs import sample

GPU = "1, GPU-5a, NVIDIA GB300, 00000009:1B:00.0, 256703, 256000, [N/A], 590.48.01, 8, 16\n"


def test_gpus():
    gpu = nvidia_smi.Gpu(1, "GPU-5a", "NVIDIA GB300", "0009:1b:00.0", 256703, 256000, None, "590.48.01", 8, 16)
    assert nvidia_smi.parse_gpus(GPU) == nvidia_smi.GpuList((gpu,), None)


def test_gpu_fields_in_another_order():
    (gpu,) = nvidia_smi.parse_gpus("00000000:01:00.0, A, B, 0, GPU-1\n", ["pci.bus_id", "name", "index", "uuid"]).gpus
    assert (gpu.bus_id, gpu.name, gpu.index, gpu.driver) == ("0000:01:00.0", "A, B", 0, None)


@pytest.mark.parametrize(
    "rest",
    [GPU[:-2], "Unable to determine the device handle for GPU0000:02:00.0: Unknown Error\n", GPU.replace("1B", "?")],
)
def test_a_gpu_that_is_missing_from_the_list_is_an_error(rest):
    listing = nvidia_smi.parse_gpus(GPU + rest)
    assert (len(listing.gpus), bool(listing.error)) == (1, True)


def test_processes():
    assert nvidia_smi.parse_processes("") == nvidia_smi.ProcessList((), None)
    assert nvidia_smi.parse_processes(
        "GPU-5a, 91, train --gpus 0,1, 2048\nGPU-5a, 92, [Not Found], [N/A]\n"
    ).processes == (
        nvidia_smi.Process("GPU-5a", 91, "train --gpus 0,1", 2048),
        nvidia_smi.Process("GPU-5a", 92, None, None),
    )
    assert nvidia_smi.parse_processes("Failed to initialize NVML: Driver/library version mismatch\n").error


def test_topology():
    text = sample("nvidia-smi-topo/two-gpus")
    topology = nvidia_smi.parse_topology(text)
    assert topology.gpus[1] == nvidia_smi.TopologyGpu(
        "GPU1", {"GPU0": "NV18", "NIC0": "SYS", "NIC1": "PXB"}, "32-63", "1"
    )
    assert (topology.nics, topology.error) == ({"NIC0": "mlx5_3", "NIC1": "mlx5_10"}, None)
    assert "NIC0" in nvidia_smi.parse_topology(text.partition("Legend")[0]).error
    assert "GPU1" in nvidia_smi.parse_topology(text.partition("GPU1\tNV18")[0]).error


def test_lspci():
    text = sample("lspci/bridge-and-nic")
    bridge, nic = lspci.parse(text).devices
    assert (bridge.link_capability, bridge.link_status, bridge.downgraded) == (
        lspci.Link(32, 16),
        lspci.Link(2.5, 8),
        True,
    )
    assert bridge.acs_control == {"SrcValid": True, "TransBlk": False, "ReqRedir": True, "CmpltRedir": False}
    assert (bridge.numa_node, bridge.secondary_bus, bridge.subordinate_bus) == (1, 0x21, 0x2A)
    assert (nic.address, nic.access_denied, nic.acs_control, nic.link_status) == ("0000:21:00.0", True, None, None)
    assert lspci.parse(text.partition("x8")[0]).error


def test_rdma_topo_results():
    check = rdma_topo.parse_check("OK\tthe topology\nFAIL\tACS for cx_switch 0009:03:00.0\n")
    assert check == rdma_topo.Check(("the topology",), ("ACS for cx_switch 0009:03:00.0",), False, None)


@pytest.mark.parametrize(
    ("text", "no_topology"),
    [
        ("E: No ConnectX DMA Direct functions detected\n", True),
        ("E: No supported topology detected\n", True),
        ("E: Cannot read sysfs path: /sys/bus/pci/devices/0009:03:00.0/vpd. Are you root?\n", False),
        ("OK\tthe topology\nTraceback (most recent call last):\nPermissionError: [Errno 13]\n", False),
    ],
)
def test_rdma_topo_could_not_check(text, no_topology):
    check = rdma_topo.parse_check(text)
    assert (check.error, check.no_topology) == (text.splitlines()[-1], no_topology)
