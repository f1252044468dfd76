// The grader's inference program for the course's own files, as `merge.sh test --arch` writes it.
// Inside the clock it does just what test.cpp does.
//
// merge.sh leaves out the bodies of the functions below. This program searches no cloud and records
// no CUDA graph. On a GPU it runs no loop on the CPU, and with tensor cores no fp32 point kernel.
// Never runs: run_whole_clouds measure_footprint watch_capturing_graph
// Never runs from sm_50 on: cpu::for_each cpu::for_each_cell cpu::reduce for_each_cpu_piece
// Never runs from sm_70 on: point_mlp_max_fma
#include <memory>

#include "cli/course_task.h"
#include "graph/rules/stock_pointnet_rules.h"
#include "runtime/classifier.h"

namespace onecu {
namespace {

void grade_fused(const Graph& graph, const CourseClouds& data) {
  Classifier classifier(std::make_shared<const Network>(graph, "logp", Target::of(graph.device()),
                                                        stock_pointnet_rules()));
  classifier.warm_up(data.clouds);  // It reads the clouds' sizes, and makes up its own points.
  print_grade(data, graph.device(), [&] { return classifier.predict(data.clouds); });
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_course_task(argc, argv, onecu::grade_fused); }
