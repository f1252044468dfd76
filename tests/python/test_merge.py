"""merge.sh on small trees: the merged file must mean what the tree means."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

ROOT = Path(__file__).resolve().parents[2]
MAIN = "programs/main.cpp"


def plant(folder, files):
    shutil.rmtree(folder / "src", ignore_errors=True)
    shutil.copy(ROOT / "merge.sh", folder)
    for name, text in files.items():
        path = folder / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def merge(folder, *arguments, cwd=None):
    command = ["bash", folder / "merge.sh", *arguments]
    return subprocess.run(command, cwd=cwd or folder, capture_output=True, text=True, check=False)


def merged(folder, files):
    plant(folder, files)
    result = merge(folder, "main")
    assert (result.returncode, result.stderr) == (0, "")
    return (folder / "merged.cu").read_text()


def tokens(folder, source, flags):
    command = ["g++", "-E", "-P", "-x", "c++", *flags, source]
    return subprocess.check_output(command, cwd=folder, text=True).split()


def assert_same_meaning(folder, flags):
    assert tokens(folder, "merged.cu", flags) == tokens(folder, f"src/{MAIN}", ["-Isrc", *flags])


def exit_status(folder, *flags):
    subprocess.run(["g++", "-x", "c++", *flags, "merged.cu", "-o", "a"], cwd=folder, check=True)
    return subprocess.run([folder / "a"], check=False).returncode


ONCE = {"a.h": "#pragma once\nint a;\n"}
TREES = {
    "angle brackets": {
        MAIN: '#include <a.h>\n#include <stddef.h>\n# include<sub/b.h> // b\n#include "a.h"\n',
        "sub/b.h": "#include <a.h>\nint b;\n",
        "programs/stddef.h": "int not_found_by_angle_brackets;\n",
        **ONCE,
    },
    "pragma unroll": {MAIN: "void f() {\n#pragma unroll\nfor (;;);\n#pragma unroll 4\n}\n"},
    "default of a macro": {
        MAIN: '#include "a.h"\nint tile = X;\n',
        "a.h": "#pragma once\n#ifndef X\n#define X 16\n#endif // x\n",
    },
    "bare define": {
        MAIN: '#include "a.h"\n#ifdef FAST\nint fast;\n#endif\n',
        "a.h": "#pragma once\n#define FAST\n",
    },
    "diamond": {
        MAIN: '#include "left/b.h"\n#include "right/b.h"\n',
        "left/b.h": '#pragma once\n#include "a.h"\nint left;\n',
        "right/b.h": '#pragma once\n#include "../a.h"\n#include "./c.h"\nint right;\n',
        "right/c.h": "int beside;",
        **ONCE,
    },
    "include under ifdef": {MAIN: '#ifdef X\n#include "a.h"\n#endif\nint b;\n', **ONCE},
    "again outside the ifdef": {
        MAIN: '#ifdef X\n#include "a.h"\n#endif\nint b;\n#include "a.h"\n#include "a.h"\n',
        **ONCE,
    },
    "both branches": {
        MAIN: '#if X\nint x;\n#include "a.h"\n#else\n#include "a.h"\nint y;\n#endif\n',
        **ONCE,
    },
    "condition changes": {
        MAIN: '#define N 0\n#if N\n#include "a.h"\n#endif\n#undef N\n#define N 1\n'
        '#if N\n#include "a.h"\n#endif\n',
        **ONCE,
    },
    "condition changes through another macro": {
        MAIN: '#define N M\n#if N\n#include "a.h"\n#endif\n#define M 1\n'
        '#if N\n#include "a.h"\n#endif\n',
        **ONCE,
    },
    "include guard": {
        MAIN: '#include "a.h"\n#include "a.h"\n',
        "a.h": "#ifndef A_H\n#define A_H\nint a;\n#endif\n",
    },
    "table included twice": {
        MAIN: '#define T int\n#include "t.inc"\n#undef T\n#define T long\n#include "t.inc"\n',
        "t.inc": "T f(T);\n",
    },
    "cycle": {
        MAIN: '#include "a.h"\n',
        "a.h": '#pragma once\n#include "b.h"\nint a;\n',
        "b.h": '#pragma once\n#include "a.h"\nint b;\n',
    },
    "includes in comments": {
        MAIN: '// #include "no.h"\n/*\n#include "no.h"\n#if 0\n*/\n// \\\n#include "no.h"\n'
        '/* x */ # include "a.h" /* opens\n#include "no.h" */\nint b;\n',
        **ONCE,
    },
    "includes in strings": {
        MAIN: 'auto s = R"x(\n#include "no.h"\n)"\n#pragma once\n)x";\n'
        'auto t = "/*"; char q = \'"\'; int n = 1\'000; /* \' \n#include "no.h" */\n'
        '#include "a.h"\n',
        **ONCE,
    },
    "continued directives": {
        MAIN: '#if defined(X) && \\\n    1\n#include \\\n  "a.h"\n#endif\n#include "a.h"\n',
        **ONCE,
    },
    "saved on Windows": {
        MAIN: '\ufeff#include "a.h"\r\n#include "a.h"\r\nint b;',
        "a.h": "\ufeff#pragma once\r\nint a;\r\n",
    },
}


@pytest.mark.parametrize("name", TREES)
def test_preprocesses_to_the_same_tokens(tmp_path, name):
    merged(tmp_path, TREES[name])
    for flags in ([], ["-DX=32"]):
        assert_same_meaning(tmp_path, flags)


def statements(headers):
    plain = [f'#include "h{i}.h"' for i in range(headers)] + ["#undef N\n#define N 1", "int x;"]
    conditions = st.sampled_from(["#ifdef X", "#ifndef X", "#if N", "#if defined(__CUDACC__)"])

    def branches(inner):
        return st.tuples(conditions, inner, st.just("#else"), inner, st.just("#endif"))

    return st.recursive(
        st.lists(st.sampled_from(plain), max_size=3).map("\n".join),
        lambda inner: st.one_of(branches(inner), st.tuples(inner, inner)).map("\n".join),
        max_leaves=5,
    )


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(bodies=st.tuples(*[statements(headers) for headers in range(5)]))
def test_random_include_graphs(tmp_path_factory, bodies):
    folder = tmp_path_factory.mktemp("tree")
    files = {f"h{i}.h": f"#pragma once\n{body}\nint h{i};\n" for i, body in enumerate(bodies[:-1])}
    merged(folder, {MAIN: f"#define N 0\n{bodies[-1]}\n", **files})
    for flags in ([], ["-DX", "-D__CUDACC__"]):
        assert_same_meaning(folder, flags)


def test_pulls_in_companions_transitively_and_nothing_else(tmp_path):
    files = {
        MAIN: '#include "a.h"\nint main() { return a(); }\n',
        "a.h": "#pragma once\nint a();\n",
        "a.cpp": '#include "a.h"\n#include "gpu/b.h"\n#ifndef __CUDACC__\n'
        "int b() { return 2; }\n#endif\nint a() { return 1 + b(); }\n",
        "gpu/b.h": "#pragma once\nint b();\n",
        "gpu/b.cu": '#include "gpu/b.h"\n#include "c.h"\nint b() { return c(); }\n',
        "c.h": "#pragma once\nint c();\n",
        "c.cpp": '#include "c.h"\nint c() { return 40; }\n',
        "unused.h": "int unused();\n",
        "unused.cpp": "int unused() { return 0; }\n",
    }
    text = merged(tmp_path, files)
    assert "unused" not in text
    assert all(f"// ===== src/{name} =====" in text for name in files if "unused" not in name)
    assert exit_status(tmp_path) == 3
    assert exit_status(tmp_path, "-D__CUDACC__") == 41


def test_macros_end_with_their_source_file(tmp_path):
    default = "#ifndef TILE\n#define TILE {}\n#endif\n"
    merged(
        tmp_path,
        {
            MAIN: '#include "a.h"\n' + default.format(1) + "int main() { return TILE + a(); }\n",
            "a.h": "#pragma once\nint a();\n",
            "a.cpp": default.format(20) + "int a() { return TILE; }\n",
        },
    )
    assert exit_status(tmp_path) == 21
    assert exit_status(tmp_path, "-DTILE=4") == 8


def test_one_copy_serves_equal_conditions(tmp_path):
    main = "#define GPU 1\n" + '#if GPU\n#include "a.h"\n#endif\n' * 3
    assert merged(tmp_path, {MAIN: main, **ONCE}).count("int a;") == 1


def test_opens_with_its_contents(tmp_path):
    lines = merged(tmp_path, TREES["diamond"]).splitlines()
    contents = " ".join(lines[: lines.index("")])
    listed = re.findall(r"(\S+):(\d+)", contents)
    assert sorted(name for name, _ in listed) == ["a.h", "b.h", "b.h", "c.h"]
    assert all(lines[int(line) - 1].endswith(f"/{name} =====") for name, line in listed)


def test_a_cu_file_anywhere_is_an_entry_and_is_never_overwritten(tmp_path):
    project, mine = tmp_path / "project", tmp_path / "my work"
    project.mkdir()
    mine.mkdir()
    plant(project, {"a.h": "#pragma once\nint a();\n", "a.cpp": "int a() { return 4; }\n"})
    sources = {
        "net.cu": '#include "a.h"\n#include "op.h"\nint main() { return a() + op(); }\n',
        "op.h": "#pragma once\nint op();\n",
        "op.cu": "int op() { return 3; }\n",
    }
    for name, text in sources.items():
        (mine / name).write_text(text)
    assert merge(project, "net.cu", "merged.cu", cwd=mine).returncode == 0
    assert str(tmp_path) not in (mine / "merged.cu").read_text()
    assert exit_status(mine, "-D__CUDACC__") == 7
    assert "merged already" in merge(project, "merged.cu", "again.cu", cwd=mine).stderr
    for name, text in sources.items():
        assert "would be overwritten" in merge(project, "net.cu", name, cwd=mine).stderr
        assert (mine / name).read_text() == text


def test_works_from_another_folder(tmp_path):
    project, elsewhere = tmp_path / "my project", tmp_path / "elsewhere"
    project.mkdir()
    elsewhere.mkdir()
    expected = merged(project, TREES["diamond"])
    (project / "merged.cu").unlink()
    assert merge(project, "main", cwd=elsewhere).returncode == 0
    assert merge(project, "main", "out.cu", cwd=elsewhere).returncode == 0
    assert (project / "merged.cu").read_text() == expected
    assert [path.read_text() for path in elsewhere.iterdir()] == [expected]


@pytest.mark.parametrize(
    ("arguments", "main", "message"),
    [
        ([], "", "one of: main"),
        (["mian"], "", "one of: main"),
        (["../programs/main"], "", "one of: main"),
        (["main", "a", "b"], "", "usage"),
        (["main", "no/folder.cu"], "", "cannot write no/folder.cu"),
        (["main"], '\n#include "gone.h"\n', 'src/programs/main.cpp:2: cannot find "gone.h"'),
        (["main"], "#include HEADER\n", "computed include"),
        (["main"], '#include "main.cpp"\n', "includes itself"),
        (["main"], "#if __has_include(<programs/main.cpp>)\n#endif\n", "__has_include"),
        (["main", f"src/{MAIN}"], "int mine;\n", "would be overwritten"),
        (["main", "merge.sh"], "", "would be overwritten"),
        (["main", "--arch", "v100"], "", "such as sm_70"),
        (["main", "--arch"], "", "such as sm_70"),
        (["main", "--small"], "", "usage"),
        (["gone.cu"], "", "gone.cu does not exist"),
    ],
)
def test_failure_leaves_the_old_file(tmp_path, arguments, main, message):
    plant(tmp_path, {MAIN: main})
    (tmp_path / "merged.cu").write_text("old")
    result = merge(tmp_path, *arguments)
    assert result.returncode != 0
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert (tmp_path / "merged.cu").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["merge.sh", "merged.cu", "src"]


def test_the_submission_holds_none_of_the_other_commands(tmp_path):
    assert merge(ROOT, "test", tmp_path / "test.cu").returncode == 0
    parts = set(
        re.findall(r"^// ===== src/(\S+)\.\w+ =====", (tmp_path / "test.cu").read_text(), re.M)
    )
    assert {"cli/grader", "models/pointnet", "io/txt_weights"} <= parts
    commands = {f"cli/{name}" for name in ("bench", "command", "dump", "infer", "info")}
    assert not parts & (commands | {"io/csv_writer", "io/hdf5_weights", "io/npy", "ops/sample"})


@pytest.mark.parametrize(("option", "limit"), [("--arch=sm_70", 7500), ("--plain", 4000)])
def test_the_submission_is_short_enough_to_read(tmp_path, option, limit):
    assert merge(ROOT, "test", tmp_path / "test.cu", option).returncode == 0
    text = (tmp_path / "test.cu").read_text()
    assert len(text.splitlines()) <= limit
    assert not re.search(r"wgmma\.|_wgmma\.(h|cu)", text)


SPIKING_OPS = {"conv2d", "integrate_and_fire", "linear", "max_pool2d", "reshape", "step_mean"}
POINTNET_OPS = {"batch_norm", "cloud_max", "dropout", "linear", "log_softmax", "relu", "transform"}


@pytest.mark.parametrize(
    ("program", "ops", "rules"),
    [
        ("example", {"cloud_max", "linear", "log_softmax", "prelu"}, set()),
        ("test", POINTNET_OPS, {"fold_dense", "head", "point_mlp_max"}),
        ("spiking", SPIKING_OPS, set()),
        (
            "mlp",
            {"batch_norm", "linear", "relu", "unscaled_dropout"},
            {"fold_dense", "linear_relu", "mlp_step"},
        ),
    ],
)
def test_a_program_takes_in_only_its_own_ops_and_rules(tmp_path, program, ops, rules):
    assert merge(ROOT, program, tmp_path / "merged.cu").returncode == 0
    text = (tmp_path / "merged.cu").read_text()
    assert set(re.findall(r"^// ===== src/graph/nodes/(\w+)\.h ", text, re.M)) == ops
    assert set(re.findall(r"^// ===== src/graph/rules/(\w+)\.cpp ", text, re.M)) == rules
    assert ("src/backends/cuda/point_mlp/" in text) == ("point_mlp_max" in rules)


@pytest.mark.parametrize("program", ["conv", "face", "lessons"])
def test_a_merged_program_compiles_without_hdf5(tmp_path, program):
    if program == "face" and not Path("/usr/include/stb").exists():
        pytest.skip("needs libstb-dev")
    source = tmp_path / "merged.cu"
    assert merge(ROOT, program, source).returncode == 0
    assert "hdf5.h" not in source.read_text()
    subprocess.run(["g++", "-std=c++14", "-fsyntax-only", "-x", "c++", source], check=True)


@pytest.mark.parametrize("program", ["mlp", "speech"])
def test_a_trainers_merged_file_compiles(request, tmp_path, program):
    """Names that are private to two files clash only once those are merged."""
    request.getfixturevalue(program)  # Skips if its libraries are missing.
    merged = tmp_path / "merged.cu"
    subprocess.run(["bash", ROOT / "merge.sh", program, merged], check=True)
    hdf5 = subprocess.check_output(["pkg-config", "--cflags", "hdf5"], text=True).split()
    subprocess.run(["c++", "-std=c++14", "-fsyntax-only", *hdf5, "-x", "c++", merged], check=True)
