description: HGX or DGX H200 servers. They differ from hgx-h100 only in their GPUs' memory.
base: hgx-h100

gpus: {model: H200}
