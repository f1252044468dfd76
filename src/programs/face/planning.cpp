#include "programs/face/planning.h"

#include <cstdio>

#include "graph/plan_text.h"
#include "programs/face/extractor.h"

namespace onecu {
namespace face {
namespace {

void run_plan(const Arguments& arguments) {
  std::fputs(to_text(Extractor(arguments).network().plan()).c_str(), stdout);
  note_unflagged_cpu(arguments);
}

}  // namespace

Command plan_command() {
  return {"plan", "Prints each step that runs a model: its kernel, its precision and its layers",
          " --model FILE", model_flags(), run_plan};
}

}  // namespace face
}  // namespace onecu
