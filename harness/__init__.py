"""The parts of beat.py, which compares a program's layers with PyTorch's."""
