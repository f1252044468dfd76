"""Turns a PyTorch module or an ONNX file into a stored graph (docs/graph_format.md).

A front end (`tracer` and `aten`, or `onnx_file` and `onnx_operators`) runs the model's operators on
symbols. A symbol (`symbol`) is a tensor whose elements are known only as columns of the graph's
nodes (`trace`). Views and joins (`views`) only rearrange symbols. The maths (`elementwise`,
`reductions`, `products`, `layers`, `windows`, `point_ops`) adds nodes, through `gather`. `storing`
writes the result, and `search` finds out which dimensions of the inputs are the batch and the
points. `training_mode` finds out how training the result would differ from training the module.
"""
