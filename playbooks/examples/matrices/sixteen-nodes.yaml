# An approved matrix for the simulated nodes. Take your own from your vendor's release notes, or from a good run.
kernel: 6.8.0-*
nic_driver: ">=25.04, <26"
rdma_core: ">=50"
nic_psid: MT_0000000838
nic_firmware:
  MT_0000000838: 28.43 to 28.46
cable_part: [SIM-CABLE-01, SIM-CABLE-02]
cable_firmware: 46.140.*
gpu_driver: [580.95.05, 580.105.08]
gpu_vbios: 97.00.9A.00.0F
nccl: ">=2.28.3"
switch_software: 5.14.*
