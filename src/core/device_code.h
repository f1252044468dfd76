// Asks the GPU which of the binary's compiled variants it runs. Host code cannot know: no macro
// tells it sm_90 from sm_90a, and the driver may compile older PTX for a newer card.
#pragma once

namespace onecu {

struct DeviceCode {
  int capability;  // 0 if the binary holds nothing that this card can run.
  bool has_wgmma;
};

DeviceCode probe_device_code();

}  // namespace onecu
