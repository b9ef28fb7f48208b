// Internal: tokens that are found in a text as they stand, before the rest is cut into byte pairs. Hugging
// Face calls them added tokens; the special ones, such as <|endoftext|>, are among them.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tacet::internal {

inline constexpr std::string_view end_of_text = "<|endoftext|>";

struct AddedToken {
  std::string content;
  bool normalized = false;  // such tokens are sought only in what the others leave, and after NFC
  bool lstrip = false;      // it swallows the white space before it
  bool rstrip = false;      // or after it
};

class AddedTokenFinder {
 public:
  /// Under `composes`, what the tokens that are not normalized leave is put into NFC.
  AddedTokenFinder(const std::vector<AddedToken>& tokens, bool composes);

  /// Hands on, in order, each token's content and each stretch of other text. Of tokens that overlap, the
  /// leftmost wins, and then the longest. `text` is valid UTF-8.
  using Visit = std::function<void(std::string_view)>;
  void split(std::string_view text, const Visit& on_token, const Visit& on_text) const;

  /// Whether a token might reach across a cut before the white space at `place`, in a text that goes on.
  bool may_cross(std::string_view text, std::size_t place) const;

 private:
  /// The tokens of one pass.
  struct Table {
    std::map<std::string, AddedToken, std::less<>> tokens;
    std::array<std::set<std::size_t, std::greater<>>, 256> lengths;  // by first byte

    const AddedToken* longest_at_start(std::string_view text) const;
    void split(std::string_view text, const Visit& on_token, const Visit& on_text) const;
  };

  Table raw_, normalized_;
  bool composes_;
  std::vector<AddedToken> crossing_;  // those that hold white space, or swallow what follows
};

}  // namespace tacet::internal
