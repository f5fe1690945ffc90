# Four nodes on two rails, with one switch for each rail.
platform: generic
nodes: node[1-4]
rails:
  - {device: mlx5_0, subnet: 192.168.100.0/24}
  - {device: mlx5_1, subnet: 192.168.101.0/24}
speed: 400 Gb/s
