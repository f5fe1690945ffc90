# 256 B300 GPUs. Each 800G port is split into two planes, which have leaves and spines of their own.
# The rails are routed, with a subnet for each leaf.
platform: hgx-b300
nodes: gpu[01-32]
nodes_per_rack: 4
planes: 2
routed: leaf
switches:
  nodes_per_leaf: 16
  rails_per_leaf: 4
  uplinks: 64
  spines: 2
  oversubscription: non-blocking
  leaf_ports: 128
  spine_ports: 128
  leaf_names: ["leaf-a[1-4]", "leaf-b[1-4]"]
  spine_names: ["spine-a[1-2]", "spine-b[1-2]"]
