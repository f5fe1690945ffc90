description: HGX or DGX B200 servers, with eight GPUs on NVLink and a 400G ConnectX-7 or BlueField-3 for each.
base: hgx-h100

gpus: {model: B200, nvlink_speed: 50 GB/s}

limits:
  nvbandwidth:
    min: 70%
    provisional: true
    source: H100 nodes copy at about 80% of the link's rate; B200 has no public figure
  nccl:
    min: 80%
    source: >-
      All-reduce on four H100 nodes, over the same eight 400G rails, gives 365.84 of 400 GB/s,
      https://github.com/NVIDIA/nccl-tests/issues/309
    alltoall: {min: 60%, provisional: true, source: All-to-all has no public figure on this platform}
    nvlink: {min: 60%, provisional: true, source: Only all-reduce has public figures over NVLink}
    nvlink_all_reduce:
      min: 70%
      source: >-
        Without NVLink SHARP a B200 node gives 682.2 of 900 GB/s,
        https://github.com/stas00/ml-engineering/blob/HEAD/network/README.md
