"""What Slurm can do to a run."""

INVENTORY = (
    "nodes: [a, b, c]\nrails: [{device: mlx5_0, subnet: 192.168.100.0/24}]\ngpus: 1\nslurm: {partition: batch}\n"
)
STEPS = ["check: access", "check: preflight", "check: write-bw", "check: nccl, with: {collectives: [all_reduce]}"]
INCOMPLETE = {"node-busy", "node-out-of-service", "allocation-lost", "allocation-refused"}

ROWS = [
    ("slurm-node-taken@a", "a", "node-busy"),
    ("slurm-node-taken@b=late", "b", "node-busy"),
    ("slurm-node-drained@c", "c", "node-out-of-service"),
    ("slurm-node-drained@a=down", "a", "node-out-of-service"),
    ("allocation-lost@b=3", "a b c"),
    ("allocation-lost@b=30", "a b c"),
    ("node-unreachable@a", "a"),
    ("tool-missing@b=srun", "b"),
    ("tool-missing@b=mpirun", ""),
    ("tool-missing@a=sinfo", "a b c", "allocation-refused"),
    ("tool-missing@a=salloc", "a b c", "allocation-refused"),
]

TABLES = {"slurm": (INVENTORY, ROWS, STEPS)}
