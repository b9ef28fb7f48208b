#include "tests/virtual_card/card.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "engine/check.h"
#include "engine/io/files.h"

namespace tacet::virtual_card {
namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

#ifdef TACET_PLAYS_T4
constexpr Model played = t4;
#else
constexpr Model played = geforce;
#endif

/// The newest first, since the folder may also hold what an earlier build left.
std::vector<std::filesystem::path> ptx_files() {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(TACET_PTX_FOLDER)) {
    if (entry.path().extension() == ".ptx") files.push_back(entry.path());
  }
  std::ranges::sort(files, std::greater(), [](const auto& file) { return last_write_time(file); });
  return files;
}

/// For what is wrong with the card itself, which no caller may mistake for an error of CUDA's.
[[noreturn]] void give_up(const std::string& why) { std::_Exit(refuse(70, why)); }

}  // namespace

Faults::Faults(const std::string& settings) : settings_(settings) {
  if (settings.empty()) return;
  for (const std::string& each : split(settings, ',')) {
    const std::vector<std::string> sides = split(each, '=');
    Injection injection{0, 1};
    if (sides.size() == 2 && sides[0] == "wrong") {
      wrong_.push_back(sides[1]);
    } else if (sides.size() == 2 && sides[0].starts_with("cu") &&
               std::sscanf(sides[1].c_str(), "%d@%d", &injection.error, &injection.calls_left) > 0) {
      errors_[sides[0]] = injection;
    } else {
      give_up(
          fmt::format("'{}' is no fault; write FUNCTION=ERROR, FUNCTION=ERROR@CALL or wrong=KERNEL", each));
    }
  }
}

std::optional<int> Faults::error_of(const std::string& function) {
  const auto found = errors_.find(function);
  if (found == errors_.end() || --found->second.calls_left > 0) return {};
  return found->second.error;
}

bool Faults::spoils(const std::string& kernel) const {
  return std::ranges::any_of(wrong_,
                             [&](const std::string& part) { return kernel.find(part) != kernel.npos; });
}

bool Model::lacks(std::string_view instruction) const {
  const auto has = [&](const char* part) { return instruction.find(part) != instruction.npos; };
  return capability < 80 && (has("cp.async") || has(".bf16") || has(".m16n8k16"));
}

/// The card cannot run machine code. With NVIDIA's variable set, the back end asks NVRTC for PTX instead.
Card::Card() : model(played), faults(setting("TACET_CARD_FAULTS")) { setenv("CUDA_FORCE_PTX_JIT", "1", 1); }

const Kernel& Card::load(CompiledKernel& kernel) {
  if (kernel.decoded) return *kernel.decoded;
  if (modules_.empty()) {
    for (const auto& file : ptx_files()) {
      if (last_write_time(file) > std::filesystem::last_write_time("/proc/self/exe"))
        give_up(file.string() + " is newer than this program; finish the build");
      std::string text = internal::read_file(file);
      const bool is_for_t4 = text.find(".target sm_75") != text.npos;
      if (is_for_t4 == (model.capability == t4.capability)) modules_.emplace_back(std::move(text), memory);
    }
  }
  for (const Module& module : modules_) {
    if (kernel.module == nullptr && module.defines(kernel.symbol)) kernel.module = &module;
  }
  if (kernel.module == nullptr) give_up(fmt::format("{} holds no PTX of {}", TACET_PTX_FOLDER, kernel.name));
  try {
    kernel.decoded = kernel.module->decode(kernel.symbol);
  } catch (const Fault& fault) {
    give_up(fmt::format("{} in {}", fault.what(), kernel.name));
  }
  Kernel& decoded = *kernel.decoded;
  for (const std::string_view instruction : decoded.source) {
    if (model.lacks(instruction))
      give_up(fmt::format("a {} has no `{}`, in {}", model.name, instruction, kernel.name));
  }
  if (!faults.spoils(kernel.name)) return decoded;
  for (std::size_t i = 0; i < decoded.code.size(); ++i) spoil(decoded.code[i], decoded.source[i]);
  return decoded;
}

cudaError_t Card::submit(Work work) {
  if (!capture) {
    queue_.push_back({std::move(work), 0});
    return cudaSuccess;
  }
  capture->graph.push_back(std::move(work));
  return capture->invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

void Card::replay(const Graph& graph) {
  ++replays_;
  for (const Work& work : graph) queue_.push_back({work, replays_});
}

void Card::start_trace() {
  const std::string path = setting("TACET_CARD_TRACE");
  if (path.empty()) return;
  trace_.open(path, std::ios::app);
  if (!trace_) give_up("cannot write to " + path);
  for (const auto& entry : kernels) trace_ << "compiled\t" << entry.second.name << std::endl;
}

cudaError_t Card::finish(std::size_t count) {
  if (finished_ == 0 && count > 0) start_trace();
  for (; finished_ < count && fatal_error == cudaSuccess; ++finished_, queue_.pop_front()) {
    const auto& [work, replay] = queue_.front();
    try {
      if (trace_.is_open()) memory.start_counting();
      const std::size_t tensor_instructions = work.run();
      const std::size_t bytes = memory.finish_counting();
      if (!trace_.is_open()) continue;
      trace_ << fmt::format("ran\t{}\t{}\t{}\t{}\t{}", work.name, replay, bytes, tensor_instructions,
                            work.shared_bytes)
             << std::endl;
    } catch (const Fault& fault) {
      fatal_error = refuse(cudaErrorIllegalAddress, fmt::format("{}, in {}", fault.what(), work.name));
    }
  }
  return fatal_error;
}

Card& card() {
  static auto* const only =
      new Card;  // never destroyed: kernels register before main, and memory is freed after
  return *only;
}

}  // namespace tacet::virtual_card
