"""config.yaml, the flags that override it, and when beat.py builds."""

import os

import pytest

from harness.program import DUMP_TARGETS, find_program
from harness.settings import DEMO_WEIGHTS, read_settings
from harness.subject import named_layer
from reference.command import InputError


@pytest.fixture
def settings(tmp_path):
    def read(text, *flags):
        (tmp_path / "config.yaml").write_text(text)
        return read_settings(argv=["--config", str(tmp_path / "config.yaml"), *flags])

    return read


def test_the_shipped_file_checks_both_paths_of_the_demo_model(root):
    shipped = read_settings(argv=[])
    assert (shipped.name, shipped.mode, shipped.data_num) == ("pointnet", "regenerate", 10)
    assert shipped.paths == ("layers", "fused")
    assert shipped.param_base / shipped.param_path == DEMO_WEIGHTS
    assert shipped.data_dir == root / "data"


def test_flags_override_the_file(settings, tmp_path):
    text = "target: layer\nname: linear\nmode: test\ndata_dir: d\nlinear: {in_features: 5}\n"
    written = settings(text, "--out-features", "7")
    assert (written.sizes, written.mode, written.data_dir) == ((5, 7), "test", tmp_path / "d")
    flagged = settings(text, "--name", "max", "--mode", "beat", "--data-num", "3")
    assert (flagged.target, flagged.mode, flagged.data_num) == ("op", "beat", 3)


def test_a_file_saved_on_windows_reads_the_same(settings):
    assert settings("\ufefftarget: OP\r\n\r\nname: Max\r\n") == settings("target: op\nname: max\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target: layer", "maxpool2d, batchnorm2d; not pointnet"),
        ("mode: fast", "mode is one of"),
        ("data_num: 0", "data_num is between"),
        ("data_num: ten", "data_num takes a value like 10"),
        ("datanum: 3", "unknown key 'datanum'"),
        ("linear: 3", "linear: expected lines"),
        ("name: [", "cannot be read as YAML"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(settings, text, message):
    with pytest.raises(InputError, match=r"config\.yaml") as error:
        settings(text)
    assert message in str(error.value) and "\n" not in str(error.value)


def test_a_layers_param_path_is_a_prefix(settings, tmp_path):
    (tmp_path / "params").mkdir()
    assert named_layer(settings("param_path: params/feat.bn1.")) == (
        tmp_path / "params",
        "feat.bn1",
    )
    assert named_layer(settings("param_path: fc1")) == (DEMO_WEIGHTS, "fc1")
    assert named_layer(settings("param_path: params")) is None


def test_the_program_is_built_only_when_missing_or_old_or_another(tmp_path, monkeypatch):
    monkeypatch.delenv("ONECU_BIN", raising=False)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.h").touch()
    (tmp_path / "merge.sh").write_text(f'echo "$1" >> log; echo "{DUMP_TARGETS.decode()}" > "$2"')
    (tmp_path / "merged.cu").write_text("my submission")
    (tmp_path / "compile.sh").write_text('cp "$ONECU_SOURCE" onecu')
    assert find_program(tmp_path) == find_program(tmp_path) == tmp_path / "onecu"
    assert (tmp_path / "log").read_text() == "main\n"
    (tmp_path / "onecu").write_text("the grader's program")
    assert find_program(tmp_path).read_bytes().strip() == DUMP_TARGETS
    assert (tmp_path / "merged.cu").read_text() == "my submission"
    os.utime(tmp_path / "onecu", (0, 0))
    (tmp_path / "compile.sh").write_text("exit 1")
    with pytest.raises(InputError, match="the build failed"):
        find_program(tmp_path)


def test_the_real_program_is_recognised(onecu_bin):
    assert DUMP_TARGETS in onecu_bin.read_bytes()
