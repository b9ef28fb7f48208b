// Internal: the advice that the readers' messages end with, like that of engine/advice.h.
#pragma once

#include <string_view>

namespace tacet::advice {

inline constexpr std::string_view read_as_text = "to read it as it is, name the format text";
inline constexpr std::string_view name_format = "name its format: text, jsonl, u8, u16 or u32";
inline constexpr std::string_view name_splits = "rename the files, so that all name a split or none does";

}  // namespace tacet::advice
