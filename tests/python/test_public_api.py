"""The part of src/ that docs/api.md calls public."""

import re
import subprocess


def test_every_public_header_is_there(root):
    headers = re.findall(r"`(\w+/[\w/]+\.h)`", (root / "docs/api.md").read_text())
    assert len(headers) > 50
    assert [header for header in headers if not (root / "src" / header).exists()] == []


def test_what_the_first_release_taught_still_compiles(root):
    hdf5 = subprocess.check_output(["pkg-config", "--cflags", "hdf5"], text=True).split()
    source = root / "tests/released/taught_api.cpp"
    subprocess.run(
        ["c++", "-std=c++14", "-fsyntax-only", f"-I{root}/src", *hdf5, source], check=True
    )
