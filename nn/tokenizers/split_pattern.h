// Internal: the regular expressions of Hugging Face's tokenizers, which are written for Oniguruma, run by
// PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace tacet::internal {

class SplitPattern {
 public:
  /// Throws, naming the part, for whatever the two libraries might read differently.
  explicit SplitPattern(std::string_view regex);

  /// Hands on all of `text`, which is valid UTF-8, in order: each match, and each stretch between two.
  using Visit = std::function<void(std::string_view part, bool matches)>;
  void for_each_part(std::string_view text, const Visit& visit) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

/// The regular expression that matches just `text`.
std::string literal_regex(std::string_view text);

}  // namespace tacet::internal
