# Four GB200 trays on routed IPv6, with a subnet for each link and a VRF for each rail.
platform: gb200-nvl72
nodes: tray[1-4]
gpus: {nvlink_nodes: 4}
link_layer: ethernet
subnet: fd02::/48
routed: link
rails: [{vrf: rail0}, {vrf: rail1}, {vrf: rail2}, {vrf: rail3}]
