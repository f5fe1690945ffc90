# What the simulated machines are made of, by platform name. An entry overrides `default`.
# This is kept apart from the platform files so that the model cannot echo the limits it is judged by.

default:  # a healthy two-socket PCIe Gen5 server, whose host memory feeds every rail at line rate
  sockets: 2
  cores_per_socket: 32
  kernel: 6.8.0-60-generic
  nic_model: MT2910 Family [ConnectX-7]
  nic_part_id: 4129
  nic_firmware: 28.43.2026
  nic_board_id: MT_0000000838
  nic_pcie_gts: 32
  host_memory_gbps: .inf
  latency_us: 1.9
  data_direct: false
  peermem: true
  gpu_model: H100 PCIe
  gpu_memory_mib: 81559
  gpu_pcie_gts: 32
  display_card: null
  c2c_gbytes_s: null
  nvlink_gbytes_s: null

dgx-station-gb300:
  sockets: 1
  cores_per_socket: 72
  kernel: 6.14.0-1013-nvidia-64k
  nic_model: CX8 Family [ConnectX-8]
  nic_part_id: 4131
  nic_firmware: 40.46.3048
  nic_board_id: NVD0000000072
  host_memory_gbps: 229
  latency_us: 1.46
  data_direct: true
  peermem: false
  gpu_model: GB300
  gpu_memory_mib: 256703
  gpu_pcie_gts: 64
  display_card: RTX PRO 2000 Blackwell
  c2c_gbytes_s: [359, 377]

hgx-h100:
  gpu_model: H100 80GB HBM3
  nvlink_gbytes_s: 394

hgx-b200:
  gpu_model: B200
  gpu_memory_mib: 183359
  nvlink_gbytes_s: 730
