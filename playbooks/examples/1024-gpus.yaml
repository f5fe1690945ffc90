# 128 B200 nodes with eight RoCE rails, non-blocking: 32 leaves and 16 spines of 64 ports.
platform: hgx-b200
nodes: gpu[001-128]
nodes_per_rack: 4
switches:
  nodes_per_leaf: 32
  uplinks: 32
  spines: 16
  oversubscription: non-blocking
  leaf_ports: 64
  spine_ports: 64
