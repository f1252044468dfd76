// A rung is a function of a Problem, which has these members:
//
//   static const Ladder& ladder();
//   explicit Problem(const Sizes&);    makes the inputs, and an output of NaN
//   int64_t count_wrong() const;
//   double work() const;               in operations or bytes
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "card.cuh"

namespace lessons {

using Sizes = std::vector<int>;

struct Ladder {
  const char* name;
  const char* title;
  const char* unit;  // Of 1e12 of work a second.
  double (*peak)();
  int largest_size;
  Sizes usual_sizes;
  std::vector<Sizes> awkward_sizes;
};

struct Outcome {
  int64_t wrong;
  double work;
  double seconds;  // 0 unless it was right and timed.
};

struct Rung {
  const Ladder* ladder;
  std::string name;
  std::function<Outcome(const Sizes&, bool timed)> attempt;
  std::function<const char*()> why_skipped;
  bool is_baseline;  // Its ladder's rates are also given as shares of this one's.
};

inline std::vector<Rung>& rungs() {
  static std::vector<Rung> added;
  return added;
}

// The median over bursts of about 10 ms, in which launches follow each other without a gap.
inline double seconds_per_launch(const std::function<void()>& launch) {
  const auto burst = [&](int launches) {
    check(cudaDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < launches; ++i) launch();
    check(cudaDeviceSynchronize());
    check(cudaGetLastError());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
           launches;
  };
  const double one = burst(1);
  if (one > 0.1) return one;
  std::vector<double> times(7);
  for (double& time : times) time = burst(1 + static_cast<int>(0.01 / one));
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

template <class Problem>
Rung make_rung(const char* name, void (*solve)(const Problem&), Needs needs = Needs::kAnyCard) {
  const auto attempt = [solve](const Sizes& sizes, bool timed) {
    const Problem problem(sizes);
    solve(problem);
    check(cudaGetLastError());
    Outcome outcome{problem.count_wrong(), problem.work(), 0};
    if (timed && outcome.wrong == 0) outcome.seconds = seconds_per_launch([&] { solve(problem); });
    return outcome;
  };
  return {&Problem::ladder(), name, attempt, [needs] { return why_unmet(needs); }, false};
}

// A global one of these puts its rung on the ladder.
struct AddRung {
  explicit AddRung(const Rung& rung) { rungs().push_back(rung); }
  template <class Problem>
  AddRung(const char* name, void (*solve)(const Problem&), Needs needs = Needs::kAnyCard)
      : AddRung(make_rung(name, solve, needs)) {}
};

}  // namespace lessons
