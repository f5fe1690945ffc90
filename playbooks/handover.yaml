name: handover
description: The eight layers of a hand-over, from firmware to failure drills.
steps:
  - {number: 1, title: Reach every node, check: access}
  - {number: 2, title: Tools and limits, check: preflight, needs: [1]}

  # These come first, so that whoever answers them need not wait for the rest.
  - number: 3
    layer: 1
    title: Out-of-band access
    check: manual
    with:
      confirm: Every node's BMC and every switch's console can be reached without the compute fabric.
  - number: 4
    layer: 1
    title: Leak detection
    check: manual
    with:
      only_with: liquid-cooling
      confirm: Every tray's and rack's leak sensors are armed and dry, and a test alarm reached whoever is on call.
  - number: 5
    layer: 1
    title: Coolant
    check: manual
    with:
      only_with: liquid-cooling
      confirm: Coolant supply temperature, flow and pressure are within the vendor's limits in every rack.
  - number: 6
    layer: 1
    title: Rack power
    check: manual
    with:
      only_with: power-shelves
      confirm: Every power shelf is healthy, and each rack has the redundancy that it was designed with.

  - {number: 7, layer: 3, title: Links trained, check: link, needs: [2]}
  - {number: 8, layer: 3, title: Cables in the right cages, check: cabling, needs: [7]}
  # After the links, since a switch announces its version only over one that is up.
  - {number: 9, layer: 1, title: Firmware and software versions, check: firmware, needs: [1]}

  - {number: 10, layer: 2, title: PCIe and GPU topology, check: topology, needs: [2]}

  - {number: 11, layer: 3, title: Addresses and MTU, check: addressing, needs: [7]}
  - {number: 12, layer: 3, title: RoCE settings, check: roce, needs: [11]}
  - {number: 13, layer: 3, title: Jumbo pings, check: jumbo-ping, needs: [8, 12]}
  - {number: 14, layer: 3, title: RDMA write bandwidth, check: write-bw, needs: [13]}
  - {number: 15, layer: 3, title: RDMA write latency, check: write-lat, needs: [13]}
  - {number: 16, layer: 3, title: GPUDirect bandwidth, check: gpudirect-bw, needs: [10, 14]}
  - {number: 17, layer: 3, title: All rails at once, check: all-rails, needs: [16]}
  - {number: 18, layer: 3, title: All links at once, check: load, needs: [16]}
  - {number: 19, layer: 3, title: Many to one, check: incast, needs: [18]}

  - {number: 20, layer: 2, title: NVLink, check: nvlink, needs: [10, 13]}
  - {number: 21, layer: 2, title: GPU copy bandwidth, check: nvbandwidth, needs: [20]}

  - number: 22
    layer: 4
    title: "NCCL: each node, each unit, then all"
    check: nccl
    needs: [17, 19, 21]
    with: {collectives: [all_reduce, alltoall]}

  # Copy this playbook, and give these two your own job's sizes.
  - number: 23
    layer: 5
    title: Gradient all-reduce across the cluster
    check: nccl
    needs: [22]
    with: {collectives: [all_reduce], message_mib: 1024, scopes: [all]}
  - number: 24
    layer: 5
    title: Expert all-to-all in groups side by side
    check: nccl
    needs: [22]
    with: {collectives: [alltoall], message_mib: 256, group_nodes: 8}

  - {number: 25, layer: 6, title: Storage alone and under fabric load, check: storage, needs: [16]}
  - {number: 26, layer: 3, title: Soak, check: soak, needs: [16], with: {seconds: 1800, burn_in: true}}
  - {number: 27, layer: 7, title: Take a port down under traffic, check: drill, needs: [16]}
  - {number: 28, layer: 8, title: Errors and flaps, check: counters, needs: [7]}
  - {number: 29, layer: 1, title: Clocks agree, check: clock, needs: [1]}
  - {number: 30, layer: 2, title: GPU diagnostic and stragglers, check: gpu-diag, needs: [10]}
  - number: 31
    layer: 4
    title: NCCL as jobs run it
    check: nccl
    needs: [22]
    with: {collectives: [all_reduce], scopes: [all], algorithm: auto}
  - {number: 32, layer: 2, title: GPU health, check: gpu-health, needs: [2], optional: true}
  - {number: 33, layer: 3, title: Switches and uplinks, check: switch, needs: [7]}
