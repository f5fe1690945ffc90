# One machine with four GPUs and no fabric.
platform: generic
nodes: [workstation]
gpus: 4
