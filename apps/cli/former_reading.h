// Runs of formats 1 and 2 began when looser rules divided a folder and told a file's format. Such a run
// resumes once flags say outright what those rules chose.
#pragma once

#include <functional>
#include <string>

#include "nn/data/corpus.h"

namespace tacet::apps {

/// The flags under which `data` is read as it was then, as in "--data d/a.txt --valid d/b.txt". `load` must
/// throw Error unless it gets the run's tokens. Empty if no flags give those.
std::string flags_for_former_reading(const internal::DataRequest& data,
                                     const std::function<void(const internal::DataRequest&)>& load);

}  // namespace tacet::apps
