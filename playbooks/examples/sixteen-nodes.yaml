# 128 B200 GPUs on non-blocking RoCE. A leaf takes four rails of eight nodes.
platform: hgx-b200
nodes: gpu[01-16]
nodes_per_rack: 4
switches:
  nodes_per_leaf: 8
  rails_per_leaf: 4
  uplinks: 32
  spines: 2
  leaf_ports: 64
  spine_ports: 64

# For `railcheck run handover`. The matrix's path starts at this file, so copy the two together.
settings:
  firmware: {matrix: matrices/sixteen-nodes.yaml}
  storage: {directory: /mnt/scratch, jobs: 4, per_job: 10 GB/s}
