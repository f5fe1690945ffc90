# Four DGX Sparks on one switch. For two on a switch, add `switches: {}`.
platform: dgx-spark
nodes: spark[1-4]
