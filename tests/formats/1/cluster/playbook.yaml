format: 1
name: hand-over
description: One step of each kind of result.
unattended: false
time_limit: 2 h
steps:
  - {number: 1, title: Reach every node, check: access, layer: 1}
  - {number: 2, title: Links trained, check: link, needs: [1], layer: 2}
  - {number: 3, title: Cables in the right cages, check: cabling, needs: 2}
  - {number: 4, title: Approved versions, check: firmware, needs: [1]}
  - {number: 5, title: Write bandwidth, check: write-bw, needs: [2, 3]}
  - {number: 6, title: All-reduce, check: nccl, needs: [2], with: {collectives: [all_reduce], max_mib: 1024}}
  - {number: 7, title: Errors and flaps, check: counters, needs: [2]}
  - {number: 8, title: Labels match the drawing, check: manual, with: {confirm: Every label matches the drawing.}}
