"""Find the onecu program, and build it when it is out of date."""

import os
import subprocess
import sys
from pathlib import Path

from reference.command import InputError

ROOT = Path(__file__).resolve().parents[1]
DUMP_TARGETS = b"model|layer|op|training"  # A text that only a program with `dump` contains.


def find_program(root: Path = ROOT) -> Path:
    """ONECU_BIN if it is set; else `root`/onecu, built first if it is not current."""
    if named := os.environ.get("ONECU_BIN"):
        if not Path(named).is_file():
            raise InputError(f"{named}: ONECU_BIN names no file")
        return Path(named).resolve()
    program = root / "onecu"
    newest = max(file.stat().st_mtime for file in (root / "src").rglob("*"))
    is_current = program.exists() and program.stat().st_mtime >= newest
    # compile.sh gives the same name to every program, such as the grader's, which cannot dump.
    if not is_current or DUMP_TARGETS not in program.read_bytes():
        merged = root / "build/main.cu"  # merged.cu may be the user's submission.
        merged.parent.mkdir(exist_ok=True)
        environment = os.environ | {"ONECU_SOURCE": str(merged)}
        for script in (["merge.sh", "main", str(merged)], ["compile.sh"]):
            print("building ./onecu: bash", *script, file=sys.stderr, flush=True)
            if subprocess.run(["bash", *script], cwd=root, env=environment, check=False).returncode:
                raise InputError(f"{root / script[0]}: the build failed")
    return program


def use_package(root: Path = ROOT) -> None:
    """Makes `import onecu` find the package beside ONECU_BIN, or else builds it in build/."""
    named = os.environ.get("ONECU_BIN")
    build = Path(named).resolve().parent if named else root / "build"
    if str(build / "python") in sys.path:
        return
    configure = ["-S", root, "-B", build, "-DONECU_PYTHON=ON"]
    configure += [f"-DPython_EXECUTABLE={sys.executable}"]
    compile_all = ["--build", build, "--target", "onecu-package", "--parallel", str(os.cpu_count())]
    if not named:
        print(f"building the package in {build}, where it is not current", file=sys.stderr)
        for words in (configure, compile_all):
            command = ["cmake", *map(str, words)]
            if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
                raise InputError(f"{build}: the build failed; bash test.sh installs what it needs")
    sys.path.insert(0, str(build / "python"))


def find_beside(name: str) -> Path:
    """onecu-NAME: beside ONECU_BIN if that is set, and else in the checkout or in its build/."""
    named = os.environ.get("ONECU_BIN")
    for folder in [Path(named).resolve().parent] if named else [ROOT, ROOT / "build"]:
        if (program := folder / f"onecu-{name}").is_file():
            return program
    raise InputError(f"{program}: is missing; run: cmake -B build && cmake --build build")
