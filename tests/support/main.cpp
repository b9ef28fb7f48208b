#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>

#include "apps/cli/command.h"

int main(int count, char** words) {
  // `compare` starts its own program again under the name "tacet", and in a test that program is this one.
  if (std::string(words[0]) == "tacet") return tacet::apps::run_command_line({words + 1, words + count});
  return Catch::Session().run(count, words);
}
