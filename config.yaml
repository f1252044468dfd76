# What `python beat.py` checks. Flags override this file; see docs/beat.md.
# Relative paths start from this file's folder.

# model: pointnet, encoder, stn3d, stnkd, or a preset such as pointnet2_sem_seg
# layer: linear, conv1d, batchnorm1d, conv2d, maxpool2d, batchnorm2d
# op:    max, argmax, transpose
target: model
name: pointnet

# For a model: a folder of txt weights, or a weights file.
# For a layer: a tensor-name prefix, as in params/feat.conv1. With no prefix, the layer gets
# random weights of the sizes below.
param_path: data/demo/weights.h5

# Inputs go to DATA_DIR/beat, PyTorch's outputs to pyout, the program's to cuout.
data_dir: data
data_num: 10

# regenerate: make new inputs, run both sides, compare
# test:       run both sides on the same inputs, compare
# beat:       compare only
mode: regenerate

linear:
  in_features: 100
  out_features: 129
conv1d:
  in_channels: 64
  out_channels: 128
batchnorm1d:
  in_channels: 100
conv2d: # A pair is [height, width]; one number stands for both.
  in_channels: 24
  out_channels: 70
  kernel_size: [3, 2]
  stride: [2, 1]
  padding: [1, 2]
maxpool2d:
  kernel_size: [3, 3]
  stride: [2, 2]
  padding: [0, 0]
  ceil_mode: true
batchnorm2d:
  in_channels: 20
pointnet:
  argmax: true # Compare the predicted classes too.
