#include "apps/cli/command.h"

int main(int count, char** words) { return tacet::apps::run_command_line({words + 1, words + count}); }
