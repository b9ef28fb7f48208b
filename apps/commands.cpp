// The table of commands. Each is defined in the file of its name in apps/commands/.
#include "apps/command.h"

namespace tacet::apps {

std::unique_ptr<Command> list_command();

const std::vector<CommandEntry>& commands() {
  // clang-format off
  static const std::vector<CommandEntry> table{
      {"list", "Show the variants, options, presets, tasks and devices", "tacet list", list_command},
  };
  // clang-format on
  return table;
}

}  // namespace tacet::apps
