format: 1
platform: generic
slurm: {partition: gpu, count: 4, reservation: burn-in}
link_layer: roce
rails:
  - {device: [mlx5_0, mlx5_1], subnet: [10.1.0.0/24, 10.1.1.0/24], label: QSFP0}
  - {device: ["mlx5_2:2", mlx5_3], subnet: 10.2.0.0/23}
speed: 200 Gb/s
planes: 2
halves: true
routed: link
shared_subnet: false
mtu: 4200
roce: {trust: dscp, pfc: [3], tos: 106}
gpus: 1
tools:
  paths: {ib_write_bw: /opt/perftest/ib_write_bw}
  search: [/opt/nccl-tests/build]
  env: {LD_LIBRARY_PATH: /opt/cuda/lib64}
  prefix: nice -n 5
