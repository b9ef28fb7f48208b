// Internal: every word and option that a variant's name may hold.
#pragma once

#include <string>
#include <vector>

namespace tacet::internal {

struct BaseEntry {
  std::string name, summary;
  std::string learned;  // its one learned head value, if any
  bool takes_presence = false, normalises_output = false;
};

struct PartEntry {
  std::string name, summary;
  bool is_filter = false;
};

struct OptionEntry {
  std::string name;
  std::vector<std::string> owners;  // the bases and parts for which it has a meaning
  std::string summary;
  std::vector<std::string> choices;  // the first is the default; none for a number
  double preset = 0, low = 0, high = 0;
  bool whole = false;
};

/// The table of kernels/math/rule_table.h in its order, and then `afa`.
const std::vector<BaseEntry>& base_entries();
const std::vector<PartEntry>& part_entries();
const std::vector<OptionEntry>& option_entries();

/// Null if there is none of that name.
template <class Entry>
const Entry* find_entry(const std::vector<Entry>& entries, const std::string& name) {
  for (const Entry& entry : entries) {
    if (entry.name == name) return &entry;
  }
  return nullptr;
}

template <class Entry>
std::vector<std::string> names_of(const std::vector<Entry>& entries) {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const Entry& entry : entries) names.push_back(entry.name);
  return names;
}

}  // namespace tacet::internal
