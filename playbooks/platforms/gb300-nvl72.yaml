description: >-
  GB300 NVL72 racks of 18 trays in one NVLink domain. A tray has four GPUs and an 800G ConnectX-8 for each: whole, or
  split by `planes: 2` or `planes: 4`.
base: gb200-nvl72

# Numbering differs between vendors, and only that of two planes is from a public source, Oracle's health checks.
rails: [mlx5_0, mlx5_1, mlx5_2, mlx5_3]
split_devices:
  2: mlx5_[0-3,5-8]
  4: mlx5_[0-15]
speed: 800 Gb/s
gpus: {model: GB300, gpudirect: [data-direct], acs: data-direct}

limits:
  write-bw:
    min: 20%
    provisional: true
    source: >-
      A DGX Station's ConnectX-8 writes 229 Gb/s from host memory, and a tray has no public figure,
      https://github.com/catid/dgx_station_benchmarks/blob/HEAD/gb300-networking/README.md
  gpudirect-bw: &line-rate
    min: 90%
    provisional: true
    source: >-
      Oracle's floor for each 400G half of a port is 384 Gb/s, and a whole 800G port has no public figure,
      https://github.com/oracle-quickstart/oci-hpc/blob/HEAD/playbooks/roles/healthchecks/files/multi_node_active_healthcheck.py
  all-rails: *line-rate
  nvlink:
    min: 80%
    provisional: true
    source: &as-gb200 GB200 GPUs copy about 770 of 900 GB/s between them; GB300 has no public figure
  nvbandwidth:
    device_to_device: {min: 70%, provisional: true, source: *as-gb200}
