name: nightly
unattended: true
like_acceptance: true
time_limit: 60 min
steps:
  - {number: 1, title: Reach every node, check: access}
  - {number: 2, title: Tools and limits, check: preflight, needs: [1]}
  - {number: 3, title: Links trained, check: link, needs: [2]}
  - {number: 4, title: Cables in the right cages, check: cabling, needs: [3]}
  - {number: 5, title: Addresses and MTU, check: addressing, needs: [3]}
  - {number: 6, title: RoCE settings, check: roce, needs: [5]}
  - {number: 7, title: Jumbo pings, check: jumbo-ping, needs: [4, 6]}
  - {number: 8, title: Nobody is using the nodes, check: idle, needs: [2]}
  - {number: 9, title: RDMA write bandwidth, check: write-bw, needs: [7, 8]}
  - {number: 10, title: RDMA write latency, check: write-lat, needs: [7, 8]}
  - {number: 11, title: PCIe and GPU topology, check: topology, needs: [2]}
  - {number: 12, title: GPUDirect bandwidth, check: gpudirect-bw, needs: [9, 11]}
  - {number: 13, title: All rails at once, check: all-rails, needs: [12]}
  - {number: 14, title: GPU copy bandwidth, check: nvbandwidth, needs: [8, 11]}
  - {number: 15, title: NCCL collectives, check: nccl, needs: [13, 14]}
  - {number: 16, title: Errors and flaps, check: counters, needs: [3]}
  - {number: 17, title: All links at once, check: load, needs: [12], optional: true}
  - {number: 18, title: Many to one, check: incast, needs: [17], optional: true}
  - {number: 19, title: NVLink, check: nvlink, needs: [7, 8, 11], optional: true}
  - {number: 20, title: Errors and flaps after the full load, check: counters, needs: [3], optional: true}
  - {number: 21, title: Clocks agree, check: clock, needs: [1], optional: true}
  - {number: 22, title: GPU health, check: gpu-health, needs: [2], optional: true}
  - {number: 23, title: Switches and uplinks, check: switch, needs: [3, 8], optional: true}
