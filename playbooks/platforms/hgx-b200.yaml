description: HGX or DGX B200 servers, with eight GPUs on NVLink and a 400G ConnectX-7 or BlueField-3 for each.
base: hgx-h100

gpus: {model: B200, nvlink_speed: 50 GB/s}

limits:
  nvbandwidth:
    device_to_device:
      min: 70%
      provisional: true
      source: B300 GPUs copy 774 of 900 GB/s over the same NVLinks; B200 has no public figure
  nccl:
    all_reduce:
      min: 65%
      healthy: 85%
      source: &rings >-
        Of 400 GB/s, untuned rings give 342 on 2 B200 nodes, 306 to 335 on 4 or 8, and 288 to 307 on 16 to 46. Tuned
        they give 389, and all-reduce with InfiniBand SHARP 514 or more,
        https://github.com/togethercomputer/together-nccl-tests/tree/HEAD/baselines
      cases:
        - {from_nodes: 3, healthy: 76.5%}
        - {from_nodes: 16, healthy: 73%}
        - {algorithm: sharp, healthy: 128%}
        - &unmeasured {from_nodes: 65, provisional: true, source: No job of this size has a public figure}
    all_gather:
      min: 60%
      healthy: 85%
      source: *rings
      cases: [{from_nodes: 3, healthy: 77%}, {from_nodes: 16, healthy: 74.5%}, *unmeasured]
    alltoall: {min: 60%, provisional: true, source: All-to-all has no public figure on this platform}
    sendrecv:
      healthy: 64.5%
      source: >-
        On a 400G rail, sendrecv carries 32 to 43 GB/s on 2 or 4 B200 nodes, by NCCL's release,
        https://github.com/togethercomputer/together-nccl-tests/tree/HEAD/baselines
    nvlink:
      min: 55%
      source: &in-node >-
        Of 900 GB/s, a B200 node gives 663 to 681 in all-gather and 642 to 657 in sendrecv. All-reduce gives 821 to 845
        with NVLink SHARP and 658 to 686 without, https://github.com/togethercomputer/together-nccl-tests/tree/HEAD/baselines
      cases: [{collective: all_gather, healthy: 73.5%}, {collective: sendrecv, healthy: 71%}]
    nvlink_all_reduce:
      min: 65%
      healthy: 91%
      source: *in-node
      cases: [{algorithm: ring, healthy: 73%}]
