"""merge.sh --arch and --plain: what is reached stays as it was written, and the rest goes."""

import re
import shutil
import subprocess

import pytest

# Every name that holds "unused" must go, with its comment, and the program must still give 42.
LIBRARY = """// A library.
#pragma once
#include <stdexcept>

namespace lib {

// An unused constant.
constexpr int kUnused = 1;
constexpr int kOne = 1, kTwo = 2;
static_assert(kUnused == 1, "unused");

struct Unused {
  int one() const { return kUnused; }
};
inline int operator+(Unused, Unused) { return 0; }

class Base {
 public:
  virtual ~Base() = default;
  // It is reached only through the base.
  virtual int forward() const = 0;
  virtual int unused_backward() const { return 0; }
};

class Derived : public Base {
 public:
  Derived() : a_{kOne}, b_(kTwo) {}
  int forward() const override { return helper(); }
  int unused_backward() const override { return Unused().one(); }

 private:
  int helper() const;

  int a_, b_;
};

struct Failure : std::exception {
  const char* what() const noexcept override { return "\\x07 } unbalanced"; }
};

int scaled(int x, int by = 10);
int scaled(int unused, int b, int c);
enum class UnusedOrder { kFirst };
int scaled(UnusedOrder order);
inline int sum(int unused) { return unused; }
inline int by_address() { return 5; }
extern int registered;

namespace other {
inline int by_address() { return kUnused; }
}  // namespace other

namespace detail {
inline int zero() { return 0; }
}  // namespace detail

}  // namespace lib
"""
SOURCE = """#include "lib.h"

namespace lib {

int registered = 0;
const int kRegistration = (registered = 7);

int Derived::helper() const { return a_ + b_; }
int scaled(int x, int by) { return x * by; }
int scaled(int unused, int b, int c) { return unused + b + c; }

}  // namespace lib
"""
PROGRAM = """#include "lib.h"

int own_function_that_nothing_calls() { return 0; }

int main() {
  const lib::Derived derived;
  const lib::Base& base = derived;
  const std::exception& error = lib::Failure();
  const auto function = lib::by_address;
  const int sum = base.forward() + error.what()[0] + lib::scaled(2);
  namespace own = lib::detail;
  return own::zero() + sum + function() + lib::registered;
}
"""


@pytest.fixture
def merge(root, tmp_path):
    def merged(files, *options):
        shutil.copy(root / "merge.sh", tmp_path)
        shutil.copytree(root / "scripts", tmp_path / "scripts", dirs_exist_ok=True)
        (tmp_path / "src/programs").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / "src" / name).write_text(text)
        subprocess.run(["bash", tmp_path / "merge.sh", "main", *options], check=True)
        return (tmp_path / "merged.cu").read_text()

    return merged


def test_keeps_just_what_is_reached(merge, tmp_path):
    text = merge({"lib.h": LIBRARY, "lib.cpp": SOURCE, "programs/main.cpp": PROGRAM}, "--plain")
    assert "unused" not in text.lower()
    assert "// It is reached only through the base." in text
    assert "own_function_that_nothing_calls" in text
    subprocess.run(["g++", "-x", "c++", "merged.cu", "-o", "a"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a"], check=False).returncode == 42


def test_a_function_that_is_said_never_to_run_fails_if_it_does(merge, tmp_path):
    library = """#include <cstdlib>
[[noreturn]] inline void fail(const char*) { std::exit(3); }
inline int unused() { return 1; }
namespace slow {
inline int sum() { return unused(); }
}  // namespace slow
inline int sum() { return 7; }
inline int on_old_cards() { return 0; }
"""
    program = """// Never runs: slow::sum
// Never runs from sm_70 on: on_old_cards
#include "lib.h"
int main(int argc, char**) { return argc > 1 ? slow::sum() : sum() + on_old_cards(); }
"""
    for arch, status in ((61, 7), (70, 3)):
        text = merge({"lib.h": library, "programs/main.cpp": program}, f"--arch=sm_{arch}")
        assert "unused" not in text
        subprocess.run(["g++", "-x", "c++", "merged.cu", "-o", "a"], cwd=tmp_path, check=True)
        assert subprocess.run([tmp_path / "a"], check=False).returncode == status
        assert subprocess.run([tmp_path / "a", "slow"], check=False).returncode == 3


TIERS = """int tier() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  return 90;
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return 80;
#elif __CUDA_ARCH__ >= 700
  return 70;
#elif MINE
  return 1;
#else
  return 0;
#endif
}
"""


@pytest.mark.parametrize(
    ("arch", "tiers"), [(61, "1 0"), (70, "70 1 0"), (86, "80 70 1 0"), (90, "90 80 70 1 0")]
)
def test_keeps_the_branches_of_a_card_and_of_older_ones(merge, tmp_path, arch, tiers):
    text = merge({"programs/main.cpp": TIERS}, f"--arch=sm_{arch}")
    assert re.findall(r"return (\d+)", text) == tiers.split()
    subprocess.run(["g++", "-fsyntax-only", "-x", "c++", "merged.cu"], cwd=tmp_path, check=True)


def code_lines(text):
    return {line for line in text.splitlines() if not line.startswith(("#", "//   ", "// Gen"))}


def test_the_v100_submission_has_its_own_tier_alone_and_no_rewritten_line(root, tmp_path):
    for words in (["test_short", "whole.cu"], ["test", "v100.cu", "--arch", "sm_70"]):
        subprocess.run(["bash", root / "merge.sh", *words], cwd=tmp_path, check=True)
    whole, v100 = (tmp_path / "whole.cu").read_text(), (tmp_path / "v100.cu").read_text()
    for absent in ("wgmma.mma_async", "mma.sync.aligned", "forward_training(", "_backward("):
        assert absent in whole and absent not in v100
    assert "point_mlp_max_wmma.cu" in v100 and "finish_tiles_wmma.cu" in v100
    # A function of one line that loses its body keeps the start of that line.
    rewritten = [line for line in code_lines(v100) - code_lines(whole) if f"\n{line} " not in whole]
    assert all(line.startswith("  fail(") and "merge.sh" in line for line in rewritten)


def test_the_plain_training_program_has_no_rule_and_compiles(root, tmp_path):
    source = tmp_path / "train.cu"
    subprocess.run(["bash", root / "merge.sh", "train", source, "--plain"], check=True)
    assert not re.search(r"^Step \w+_rule\(", source.read_text(), re.M)
    hdf5 = subprocess.check_output(["pkg-config", "--cflags", "hdf5"], text=True).split()
    subprocess.run(["c++", "-std=c++14", "-fsyntax-only", *hdf5, "-x", "c++", source], check=True)
