// The command line and the table, for one rung built alone or for all of them.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "rung.cuh"

namespace lessons {

constexpr const char* kUsage =
    "usage: lessons [matmul|reduce|transpose] [--rung NAME] [--size SIZES] [--once]\n"
    "\n"
    "Checks each rung, then times it.\n"
    "  --rung NAME   only this rung\n"
    "  --size SIZES  MxNxK for matmul, a count for reduce, ROWSxCOLUMNS for transpose;\n"
    "                one number stands for all\n"
    "  --once        launch and check each rung once, at that size alone: for a profiler\n";

struct Request {
  std::string ladder, rung, size;
  bool once = false;

  explicit Request(const std::vector<std::string>& words) {
    for (size_t i = 0; i < words.size(); ++i) {
      const std::string& word = words[i];
      if (word == "--once") {
        once = true;
      } else if (word == "--rung" || word == "--size") {
        if (++i == words.size()) throw std::runtime_error(word + " needs a value");
        (word == "--rung" ? rung : size) = words[i];
      } else if (word[0] != '-' && ladder.empty()) {
        ladder = word;
      } else {
        throw std::runtime_error("unexpected \"" + word + "\"; see --help");
      }
    }
  }

  bool wants(const Rung& candidate) const {
    return (ladder.empty() || ladder == candidate.ladder->name) &&
           (rung.empty() || rung == candidate.name);
  }

  Sizes sizes_for(const Ladder& target) const {
    if (size.empty()) return target.usual_sizes;
    const size_t count = target.usual_sizes.size();
    Sizes sizes;
    std::istringstream text(size + 'x');
    for (std::string part; std::getline(text, part, 'x');) {
      char* end = nullptr;
      const long long value = std::strtoll(part.c_str(), &end, 10);
      sizes.push_back(*end == '\0' && value >= 1 && value <= target.largest_size ? value : 0);
    }
    if (sizes.size() == 1) sizes = Sizes(count, sizes[0]);
    if (sizes.size() == count && !std::count(sizes.begin(), sizes.end(), 0)) return sizes;
    throw std::runtime_error("--size " + size + ": " + target.name + " takes " +
                             std::to_string(count) + " size(s) from 1 to " +
                             std::to_string(target.largest_size) + ", joined by x");
  }
};

inline std::string joined(const Sizes& sizes) {
  std::string text;
  for (const int size : sizes) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

inline void print_share(double rate, double whole) {
  whole > 0 ? std::printf(" %9.1f%%", 100 * rate / whole) : std::printf(" %10s", "-");
}

enum class Verdict { kSkipped, kRight, kWrong };

// Prints the rung's row. A baseline leaves its rate in `baseline`.
inline Verdict climb_rung(const Rung& rung, const Request& request, double& baseline) {
  std::printf("%-18s", rung.name.c_str());
  if (const char* reason = rung.why_skipped()) {
    std::printf("skipped: %s\n", reason);
    return Verdict::kSkipped;
  }
  std::vector<Sizes> trials = request.once ? std::vector<Sizes>{} : rung.ladder->awkward_sizes;
  trials.push_back(request.sizes_for(*rung.ladder));
  Outcome outcome{};
  for (const Sizes& sizes : trials) {
    outcome = rung.attempt(sizes, !request.once && &sizes == &trials.back());
    if (outcome.wrong == 0) continue;
    std::printf("[WA]  %s wrong at size %s\n", std::to_string(outcome.wrong).c_str(),
                joined(sizes).c_str());
    return Verdict::kWrong;
  }
  std::printf("[AC]");
  if (!request.once) {
    const double rate = outcome.work / outcome.seconds;
    if (rung.is_baseline) baseline = rate;
    std::printf(" %10.4f %10.3f", 1e3 * outcome.seconds, rate / 1e12);
    print_share(rate, rung.ladder->peak());
    if (baseline > 0) print_share(rate, baseline);
  }
  std::printf("\n");
  return Verdict::kRight;
}

inline void print_heading(const Rung& first, const Request& request) {
  const Ladder& ladder = *first.ladder;
  std::printf("\n%s, size %s\n", ladder.title, joined(request.sizes_for(ladder)).c_str());
  if (request.once) return;
  std::printf("%-22s %10s %10s %10s", "rung", "ms", ladder.unit, "of peak");
  if (first.is_baseline && !first.why_skipped()) std::printf(" %10s", ("of " + first.name).c_str());
  std::printf("\n");
}

// Throws if a rung is wrong, or if none could run.
inline void climb(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    if (word == "--help" || word == "-h") return static_cast<void>(std::fputs(kUsage, stdout));
  }
  const Request request(words);
  std::vector<Rung> chosen;
  std::string names;
  for (const Rung& rung : rungs()) {
    names += std::string(names.empty() ? "" : ", ") + rung.ladder->name + " " + rung.name;
    if (!request.wants(rung)) continue;
    request.sizes_for(*rung.ladder);  // A bad size is refused before any work.
    chosen.push_back(rung);
  }
  if (chosen.empty()) throw std::runtime_error("no such ladder or rung; this build has " + names);

  cudaDeviceProp card{};
  const cudaError_t status = cudaGetDeviceProperties(&card, 0);
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("the lessons need a GPU: ") + cudaGetErrorString(status));
  }
  std::printf("%s, sm_%d, %d SMs\n", card.name, capability(), multiprocessors());
  std::vector<Verdict> verdicts;
  double baseline = 0;
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (i == 0 || chosen[i].ladder != chosen[i - 1].ladder) {
      print_heading(chosen[i], request);
      baseline = 0;
    }
    verdicts.push_back(climb_rung(chosen[i], request, baseline));
    std::fflush(stdout);
  }
  const Verdict worst = *std::max_element(verdicts.begin(), verdicts.end());
  if (worst == Verdict::kWrong) throw std::runtime_error("a rung gave a wrong answer");
  if (worst == Verdict::kSkipped) throw std::runtime_error("no rung could run");
}

}  // namespace lessons

#ifndef ONECU_ALL_RUNGS
int main(int argc, char** argv) {
  try {
    lessons::climb({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}
#endif
