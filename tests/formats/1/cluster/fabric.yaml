format: 1
name: hall-2
platform: platform.yaml
nodes:
  - gpu[01-03]
  - {name: gpu04, host: spare.lab.example, user: ops, port: 2222, devices: [mlx5_4, mlx5_5]}
ssh: {user: admin, port: 22, known_hosts: known_hosts, transport: asyncssh}
link_layer: infiniband
infiniband: {width: 4x, pkey: "0x7fff", rdma_mtu: 4096}
planes: 2
nodes_per_unit: 2
nodes_per_rack: 4
switches:
  nodes_per_leaf: 2
  rails_per_leaf: 1
  uplinks: 1
  uplink_speed: 800G
  spines: 1
  oversubscription: non-blocking
  leaf_ports: 64
  spine_ports: 64
  leaf_names: r1-leaf[1-4]
  spine_names: [spine-a, spine-b]
slurm:
  partition: batch
  login: admin@head
  account: lab
  qos: normal
  time_limit: 2 h
  mpi: pmix
  salloc: [--constraint=h100]
  srun: ["--export=ALL,HF_TOKEN=not-a-real-one"]
nccl: {env: {NCCL_IB_TIMEOUT: 22}}
settings:
  cabling: {schedule: cables.csv}
  firmware: {matrix: matrix.yaml}
waivers:
  - {part: "gpu02:rail0.1", check: write-bw, reason: cable on order, expires: 2099-01-01}
  - {part: "r1-leaf1:uplinks", check: load, reason: second spine not delivered, expires: 2099-01-01}
