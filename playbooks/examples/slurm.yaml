# Eight H200 nodes on InfiniBand, under Slurm. Only idle ones are tested, inside an allocation.
# Without `nodes`, all of the partition's are taken.
platform: hgx-h200
link_layer: infiniband
nodes: gpu[01-08]
slurm: {partition: batch}
