# Two DGX Sparks, joined by one cable from port 0 to port 0.
platform: dgx-spark
nodes: [spark-a, spark-b]
