"""The files that the Python package and the PyTorch reference both read and write.

It needs only NumPy and h5py, so that the reference runs in a clone where nothing is compiled.
It is installed beside the package, and is not a public API.
"""
