format: 1
kernel: 6.8.*
nic_driver: [25.07-0.9.7, inbox]
rdma_core: ">=50.0"
nic_psid: MT_0000000838
nic_firmware:
  MT_0000000838: ">=28.40, <28.50"
cable_part: [SIM-CABLE-01, MFP7E10-N*]
cable_firmware: {"SIM-*": 46.140.3, MCP7Y00-N001: none}
gpu_driver: 580.*
gpu_vbios:
  NVIDIA H100: 97.00.9A.00.0F
nccl: 2.28.7
