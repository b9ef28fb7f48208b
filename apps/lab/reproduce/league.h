// The league: every attention that Tacet has, on one text, each at a rate of its own.
#pragma once

#include "apps/lab/reproduce/study.h"

namespace tacet::apps {

struct LeagueOptions {
  Repeated attention;  // in the place of all; `sm` always comes first
  std::optional<std::string> shard;
  std::optional<Index> jobs;

  std::vector<Flag> flags();
};

/// Trains this shard's variants, and reports on all that have finished. Prints the table, and returns what
/// `compare` would, with each row's `lr`.
Json run_league(const StudyOptions& study, const LeagueOptions& league, const Context& context);

}  // namespace tacet::apps
