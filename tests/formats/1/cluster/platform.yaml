format: 1
description: A server with one split rail and two GPUs.
base: generic
playbook: acceptance
switched_playbook: playbook.yaml
rails: [{device: mlx5_0, label: OSFP0}]
split_devices: {2: "mlx5_[0-1]"}
subnet: 10.120.0.0/16
speed: 800 Gb/s
gpus: {count: 2, model: H100, gpudirect: [dmabuf, peermem], acs: "off", nvlinks: 18, nvlink_speed: 25 GB/s, nvlink_nodes: 1}
limits:
  write-bw: {min: 85%, source: purchase contract, provisional: true}
  nccl: {min: 20 GB/s, alltoall: {min: 10%}}
settings:
  write-bw: {seconds: 2}
