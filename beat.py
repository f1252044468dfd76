"""Check onecu, or the dumps of your own program, against PyTorch, layer by layer."""

from harness.check import check
from harness.settings import read_settings
from reference.command import run

if __name__ == "__main__":
    run(lambda: check(read_settings(__doc__)))
