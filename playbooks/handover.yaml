name: handover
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

  - {number: 13, layer: 3, title: Addresses and MTU, check: addressing, needs: [7]}
  - {number: 14, layer: 3, title: RoCE settings, check: roce, needs: [13]}
  - {number: 15, layer: 3, title: Jumbo pings, check: jumbo-ping, needs: [8, 14]}
  - {number: 16, layer: 3, title: RDMA write latency, check: write-lat, needs: [15]}
  - {number: 17, layer: 3, title: GPUDirect bandwidth, check: gpudirect-bw, needs: [10, 15]}
  - {number: 25, layer: 8, title: Errors and flaps, check: counters, needs: [7]}
