// `tacet`, for which --device cuda means the host twin wherever there is no card.
#include "apps/command.h"
#include "tests/twin/gpu.h"

int main(int count, char** words) {
  tacet::testing::use_test_gpu();
  return tacet::apps::run_command_line({words + 1, words + count});
}
