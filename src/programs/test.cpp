// The grader's inference program alone, for submitting.
#include <string>
#include <vector>

#include "cli/console.h"
#include "cli/grader.h"
#include "core/error.h"
#include "graph/rules/stock_pointnet_rules.h"

int main(int argc, char** argv) {
  return onecu::run_main(argc, argv, [](const std::vector<std::string>& words) {
    onecu::require(words.size() == 1, "needs one argument, the folder of weights");
    onecu::run_grader(words[0], onecu::stock_pointnet_rules());
  });
}
