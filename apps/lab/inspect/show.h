// The findings of `tacet inspect` for the terminal, for scripts and for the browser.
#pragma once

#include "apps/cli/command.h"
#include "apps/lab/inspect/findings.h"
#include "apps/report/page.h"

namespace tacet::apps {

/// A token as short, valid UTF-8 in which white space can be seen.
std::string token_label(std::string_view bytes);

std::string findings_as_text(const std::vector<LayerFindings>& layers);
Json findings_as_json(const std::vector<LayerFindings>& layers);
/// An overview of all heads, and then each layer, folded away. `tokens` are the bytes of the first window's,
/// and the maps cover the first `shown`.
void add_findings(Page& page, const std::vector<LayerFindings>& layers,
                  const std::vector<std::string>& tokens, Index shown);

}  // namespace tacet::apps
