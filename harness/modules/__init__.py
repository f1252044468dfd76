"""beat.py --module: checks each layer of any PyTorch module."""
