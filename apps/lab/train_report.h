#pragma once

#include <string>

namespace tacet::apps {

/// Writes report.html into a run's folder, from its metrics and its log, unless another's page is there. It
/// holds no timing, so two runs of one seed write the same page.
void write_train_report(const std::string& folder, const std::string& attention);

}  // namespace tacet::apps
