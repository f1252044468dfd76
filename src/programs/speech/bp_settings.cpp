#include "programs/speech/bp_settings.h"

#include <limits>

#include "io/output_file.h"
#include "programs/speech/words.h"
#include "programs/speech/wts_file.h"

namespace onecu {
namespace {

constexpr int64_t kMaxChunkSamples = 100000000;
constexpr int64_t kMaxBunchSamples = 1 << 20;

SentenceRange read_range(const Keys& keys, const char* key) {
  const std::string text = keys.text(key);
  const size_t dash = text.find('-', 1);
  require(dash != std::string::npos, key, " must be FIRST-LAST, such as 0-99, not \"", text, "\"");
  const auto end = [&](const std::string& digits) {
    return parse_number<int32_t>(concat("each end of ", key), digits, 0,
                                 std::numeric_limits<int32_t>::max());
  };
  const SentenceRange range{end(text.substr(0, dash)), end(text.substr(dash + 1))};
  require(range.first <= range.last, key, "=", text, " ends before it starts");
  return range;
}

BpTraining read_training(const Keys& keys) {
  BpTraining training;
  training.bunch_size = keys.number<int64_t>("bunchsize", 1, kMaxBunchSamples);
  training.rate = keys.number("lrate", 0.0, 1e9);
  training.momentum = keys.number_or("momentum", 0.0, 0.0, 1.0);
  training.weight_cost = keys.number_or("weightcost", 0.0, 0.0, 1e9);
  const MlpDropout dropout{keys.number_or("visible_omit", 0.0F, 0.0F, 1.0F),
                           keys.number_or("hid_omit", 0.0F, 0.0F, 1.0F)};
  if (keys.number_or("dropoutflag", 0, 0, 1) == 1) training.dropout = dropout;
  if (keys.has("math")) training.math = mlp_math_named(keys.text("math"));
  return training;
}

// outwts_file may be initwts_file, since the new weights replace the old only once they are whole.
void require_safe_outputs(const BpSettings& settings) {
  const auto require_apart = [](const std::string& output, const std::string& other) {
    require(output.empty() || !is_same_file(output, other), output,
            ": is given for two files, and would be overwritten");
  };
  const std::string notes = notes_path(settings.outwts_file);
  for (const std::string& input : {settings.fea_file, settings.targ_file, settings.norm_file}) {
    for (const std::string& output :
         {settings.outwts_file, notes, settings.log_file, settings.checkpoint_file})
      require_apart(output, input);
  }
  for (const std::string& other : {settings.initwts_file, settings.outwts_file, notes})
    require_apart(settings.log_file, other);
  for (const std::string& other :
       {settings.initwts_file, settings.outwts_file, notes, settings.log_file})
    require_apart(settings.checkpoint_file, other);
}

}  // namespace

BpSettings::BpSettings(const std::vector<std::string>& words) {
  const Keys keys(words);
  fea_file = keys.text("fea_file");
  targ_file = keys.text("targ_file");
  norm_file = keys.text("norm_file");
  outwts_file = keys.text("outwts_file");
  initwts_file = keys.text_or_empty("initwts_file");
  log_file = keys.text_or_empty("log_file");
  checkpoint_file = keys.text_or_empty("checkpoint_file");
  save_seconds = keys.number_or("save_every", 30.0, 0.0, 1e6);
  steps_folder = keys.text_or_empty("dump_steps");
  require(steps_folder.empty() || checkpoint_file.empty(),
          "dump_steps does not go with checkpoint_file");
  require_safe_outputs(*this);
  train_range = read_range(keys, "train_sent_range");
  cross_validates = keys.has("cv_sent_range");
  if (cross_validates) cv_range = read_range(keys, "cv_sent_range");

  widths = parse_list<int64_t>("layersizes", keys.text("layersizes"), 1, kMaxWidth);
  require_mlp_widths(widths);
  fea_dim = keys.number<int64_t>("fea_dim", 1, kMaxWidth);
  context = keys.number<int64_t>("fea_context", 1, kMaxWidth);
  target_offset = keys.number<int64_t>("targ_offset", 0, context - 1);
  require(widths[0] == fea_dim * (context + 1), "layersizes must start with ",
          fea_dim * (context + 1), ", for ", context, " frames and a noise estimate of ", fea_dim,
          " values each, not with ", widths[0]);
  chunk_samples = keys.number_or<int64_t>("traincache", 102400, 1, kMaxChunkSamples);

  training = read_training(keys);
  require(chunk_samples >= training.bunch_size, "traincache must be at least bunchsize");
  seed = keys.number_or<int64_t>("init_randem_seed", 0, std::numeric_limits<int64_t>::min(),
                                 std::numeric_limits<int64_t>::max());
  training.seed = seed;
  weight_min = keys.number_or("init_randem_weight_min", -0.1F, -1e9F, 1e9F);
  weight_max = keys.number_or("init_randem_weight_max", 0.1F, -1e9F, 1e9F);
  bias_min = keys.number_or("init_randem_bias_min", -0.1F, -1e9F, 1e9F);
  bias_max = keys.number_or("init_randem_bias_max", 0.1F, -1e9F, 1e9F);
  gpus = keys.number_or("gpu_used", -1, 0, 65536);

  keys.has("numlayers");  // Every recipe has it, and layersizes says the same.
  ignored_keys = keys.unused();
}

const char* const kBpKeysHelp =
    R"(keys; those in brackets may be left out:
  fea_file, targ_file, norm_file        two pfiles, and the inputs' norm file
  [initwts_file]                        the starting weights (default: random)
  outwts_file, [log_file]               outputs
  [checkpoint_file], [save_every]       a stopped run goes on from this; seconds (default: 30)
  [dump_steps]                          a new folder for the state after each step, for beat.py
  train_sent_range, [cv_sent_range]     FIRST-LAST, from 0, both included
  layersizes                            such as 1548,2048,2048,2048,129
  fea_dim, fea_context, targ_offset     such as 129, 11 and 5
  [traincache]                          samples shuffled together (default: 102400)
  bunchsize, lrate                      the rate is divided by bunchsize twice
  [momentum], [weightcost]              default: 0
  [dropoutflag]                         1 turns on the next two
  [visible_omit], [hid_omit]            the shares of inputs and hidden values to drop
  [gpu_used]                            how many GPUs; above 1, start with mpirun; 0 for the CPU
  [math]                                fp32 (default), tf32 or plain
  [init_randem_seed]                    seeds the first weights, the order and dropout (default: 0)
  [init_randem_weight_min], [..._max]   default: -0.1 and 0.1
  [init_randem_bias_min], [..._max]     default: -0.1 and 0.1
)";

}  // namespace onecu
