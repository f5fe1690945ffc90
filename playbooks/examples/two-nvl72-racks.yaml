# Two GB300 NVL72 racks on 800G InfiniBand. Each rack is an NVLink domain, and has a leaf for each rail.
platform: gb300-nvl72
link_layer: infiniband
nodes: rack[1-2]-tray[01-18]
switches: {nodes_per_leaf: 18, uplinks: 18, spines: 2, leaf_ports: 144, spine_ports: 144}
