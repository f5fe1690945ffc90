# One scalable unit: four RTX PRO servers, with all 16 ports on one RoCE switch.
platform: rtx-pro-8
nodes: rtx[1-4]
switches: {rails_per_leaf: 4, leaf_ports: 64}
