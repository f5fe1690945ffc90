format: 1
name: short
time_limit: 30 min
steps:
  - {number: 1, title: Reach every node, check: access}
  - {number: 2, title: Links trained, check: link, needs: [1]}
  - {number: 3, title: Addresses and MTU, check: addressing, needs: [2]}
  - {number: 4, title: Write bandwidth, check: write-bw, needs: [3], with: {seconds: 5}}
  - {number: 5, title: Write latency, check: write-lat, needs: [3]}
