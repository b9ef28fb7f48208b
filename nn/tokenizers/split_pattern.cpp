#include "nn/tokenizers/split_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <limits>

#include "engine/check.h"

namespace tacet::internal {
namespace {

/// Rewrites a pattern for PCRE2. It lets through only what is known to mean the same there.
class PatternTranslator {
 public:
  explicit PatternTranslator(std::string_view regex) : rest_(regex) {
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        read_escape();
      } else if (in_class_) {
        read_class_member();
      } else {
        read_other();
      }
    }
  }

  const std::string& result() const { return result_; }

 private:
  /// Spelled out, because PCRE2's \s also takes U+180E.
  static constexpr std::string_view white_space = R"(\t-\r\x{85}\p{Z})";

  void read_escape() {
    if (replace(R"(\s)", in_class_ ? std::string(white_space) : fmt::format("[{}]", white_space))) return;
    if (!in_class_ && replace(R"(\S)", fmt::format("[^{}]", white_space))) return;
    if (replace(R"(\d)", R"(\p{Nd})") || replace(R"(\D)", R"(\P{Nd})")) return;
    if (keep({R"(\r)", R"(\n)", R"(\t)", R"(\f)"})) return;
    if (at({R"(\x{)"})) return copy(length_with_braces());
    if (at({R"(\p{)", R"(\P{)"})) {  // a general category; the libraries disagree on scripts
      if (length_with_braces() > std::string_view(R"(\p{Lu})").size()) refuse(length_with_braces());
      if (at({R"(\p{Yi})", R"(\P{Yi})"})) refuse(length_with_braces());
      return copy(length_with_braces());
    }
    if (rest_.size() < 2 || std::isalnum(static_cast<unsigned char>(rest_[1])) != 0) refuse(2);
    copy(2);
  }

  void read_class_member() {
    if (at({"[", "&&"})) refuse(2);  // only Oniguruma joins and intersects classes
    in_class_ = rest_[0] != ']';
    copy(1);
  }

  void read_other() {
    // Oniguruma's folding of case is wider (it takes ß for ss), but makes no difference to these.
    if (keep({"(?i:'s|'t|'re|'ve|'m|'ll|'d)", "(?i:[sdmt]|ll|ve|re)"})) return;
    if (keep({"(?:", "(?=", "(?!", "(?>", "(?<=", "(?<!"})) return;
    if (at({"(?", "(*", "[]", "[^]", "^"})) refuse(3);
    if (at({"{"})) return read_count();
    in_class_ = rest_[0] == '[';
    copy(1);
  }

  /// In Oniguruma {,3} is a count, and a + or ? after a count repeats the whole.
  void read_count() {
    const std::size_t length = length_with_braces();
    const bool is_plain = rest_.find_first_not_of("0123456789,", 1) == length - 1 && !at({"{,"});
    if (!is_plain || rest_.find_first_of("+?", length) == length) refuse(length + 1);
    copy(length);
  }

  std::size_t length_with_braces() const { return std::min(rest_.find('}'), rest_.size() - 1) + 1; }

  bool at(std::initializer_list<std::string_view> starts) const {
    return std::any_of(starts.begin(), starts.end(), [&](auto start) { return rest_.starts_with(start); });
  }

  bool keep(std::initializer_list<std::string_view> starts) {
    return std::any_of(starts.begin(), starts.end(), [&](auto start) { return replace(start, start); });
  }

  bool replace(std::string_view start, std::string_view with) {
    if (!rest_.starts_with(start)) return false;
    result_ += with;
    rest_.remove_prefix(start.size());
    return true;
  }

  void copy(std::size_t length) { replace(rest_.substr(0, length), rest_.substr(0, length)); }

  [[noreturn]] void refuse(std::size_t length) const {
    const auto is_visible = [](char letter) { return letter >= ' ' && letter <= '~'; };
    const std::string_view part = rest_.substr(0, length);
    fail("the regex has `{}`, which cannot be matched as Hugging Face matches it",
         std::string(part.begin(), std::find_if_not(part.begin(), part.end(), is_visible)));
  }

  std::string_view rest_;
  std::string result_;
  bool in_class_ = false;
};

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// PCRE2 gives up after so many steps. Its own limit would not get through a very long run of spaces.
std::uint32_t most_matching_steps(std::size_t bytes) {
  return std::min<std::size_t>(10'000'000 + 16 * bytes, std::numeric_limits<std::uint32_t>::max());
}

}  // namespace

SplitPattern::SplitPattern(std::string_view regex) {
  const std::string pattern = "(*LF)" + PatternTranslator(regex).result();
  int error = 0;
  PCRE2_SIZE place = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                            PCRE2_UTF | PCRE2_MULTILINE, &error, &place, nullptr),
              pcre2_code_free);
  if (!code_) fail("the regex cannot be compiled ({})", pcre2_message(error));
  std::uint32_t matches_nothing = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_nothing);
  require(matches_nothing == 0, "the regex can match an empty text");
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // only for speed, so it may fail
}

void SplitPattern::for_each_part(std::string_view text, const Visit& visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(), most_matching_steps(text.size()));
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());

  std::size_t done = 0;
  const auto search = [&](std::uint32_t options) {
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                       PCRE2_NO_UTF_CHECK | options, match.get(), limits.get());
  };
  while (done < text.size()) {
    int status = search(0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return visit(text.substr(done), false);
    if (status < 0)
      fail("the tokenizer's regex cannot split this text ({}); use another tokenizer", pcre2_message(status));
    if (span[0] > done) visit(text.substr(done, span[0] - done), false);
    visit(text.substr(span[0], span[1] - span[0]), true);
    done = span[1];
  }
}

std::string literal_regex(std::string_view text) {
  std::string regex;
  for (const char letter : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(letter) != std::string_view::npos) regex += '\\';
    regex += letter;
  }
  return regex;
}

}  // namespace tacet::internal
