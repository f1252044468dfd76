// A 5 x 5 convolution, its spiking neurons and a 2 x 2 max pool, for all time steps, in one kernel.
#pragma once

namespace onecu {

struct ConvFirePoolArgs {
  const float* x;       // [samples, input_steps, in, side, side]
  const float* weight;  // [out, in, 5, 5]
  const float* bias;    // [out]
  float* y;             // [samples, steps, out, (side - 4) / 2, (side - 4) / 2]
  int samples;
  int steps;
  int input_steps;  // `steps`, or 1 if every step has the same input.
};

// The two sizes that the LeNet has: 1 to 6 channels of 28 x 28, and 6 to 16 channels of 12 x 12.
void launch_conv_fire_pool1(const ConvFirePoolArgs& args);
void launch_conv_fire_pool2(const ConvFirePoolArgs& args);

}  // namespace onecu
