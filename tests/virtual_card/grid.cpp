#include "tests/virtual_card/grid.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "tests/support/flush_denormals.h"

namespace tacet::virtual_card {
namespace {

/// The lanes of a warp that are at one place in the code. A branch may split them; they join again because
/// the path that is furthest behind always runs first.
struct Path {
  int place;
  Lanes lanes;
  bool waits = false;
};

class RunningWarp {
 public:
  RunningWarp(const Kernel& kernel, BlockMemory& memory, int first_thread, int threads, Register* registers)
      : kernel_(kernel),
        warp_{memory, first_thread, registers},
        launched_(all_lanes >> std::max(first_thread + warp_size - threads, 0)) {
    for (const auto& [number, value] : kernel.constants) registers[number].fill(value);
    std::iota(registers[thread_register].begin(), registers[thread_register].end(), first_thread);
  }

  void start(unsigned block) {
    warp_.registers[block_register].fill(block);
    warp_.copies.clear();
    alive_ = launched_;
    paths_ = {{0, launched_}};
  }

  /// Runs until all lanes have ended, or wait at the block's barrier. Returns that barrier, if they do.
  const Instruction* run() {
    try {
      while (true) {
        const auto next = std::find_if(paths_.begin(), paths_.end(), [](Path path) { return !path.waits; });
        if (next == paths_.end()) break;
        const Path path = *next;
        const auto ahead = paths_.erase(next);
        follow(path, ahead == paths_.end() ? -1 : ahead->place);
      }
      if (paths_.empty()) return nullptr;
      place_ = paths_[0].place;
      if (paths_.size() > 1 || kernel_.code[place_].flow != Flow::block_barrier)
        throw Fault("deadlock: some lanes wait for others that never come");
      return &kernel_.code[place_];
    } catch (const Fault& fault) {
      throw Fault(fmt::format("{}, at `{}`", fault.what(), kernel_.source[place_]));
    }
  }

  /// `bar.red.or d, 0, test`
  bool votes_yes(const Instruction& barrier) const {
    return (lanes_with(barrier.operands[2].number) & alive_) != 0;
  }

  void pass(const Instruction& barrier, bool any_yes) {
    if (barrier.mode != 0) warp_[barrier.operands[0]].fill(bits_of(any_yes));
    for (Path& path : paths_) path = {path.place + 1, path.lanes};
  }

  std::size_t tensor_instructions() const { return warp_.tensor_instructions; }

 private:
  Lanes lanes_with(int predicate) const {
    Lanes lanes = 0;
    for (int lane = 0; lane < warp_size; ++lane) lanes |= (warp_.registers[predicate][lane] & 1) << lane;
    return lanes;
  }

  /// Keeps the paths in the order of their places, one at each.
  void park(Path path) {
    if (path.lanes == 0) return;
    const auto at = std::find_if(paths_.begin(), paths_.end(), [&](Path p) { return p.place >= path.place; });
    if (at != paths_.end() && at->place == path.place) {
      *at = {path.place, at->lanes | path.lanes};
    } else {
      paths_.insert(at, path);
    }
  }

  bool all_members_are_here(const Instruction& instruction, Lanes active) const {
    const Register& members = warp_[instruction.operands.back()];
    Lanes wanted = 0;
    each_lane(active, [&](int lane) {
      if ((members[lane] >> lane & 1) == 0) throw Fault("a lane is not in its own mask");
      wanted |= members[lane];
    });
    return (wanted & alive_ & ~active) == 0;
  }

  /// Runs one path until it branches, ends, must wait, or reaches the next path.
  void follow(Path path, int next_path) {
    for (place_ = path.place; place_ != next_path; ++place_) {
      const Instruction& instruction = kernel_.code[place_];
      Lanes active = path.lanes;
      if (instruction.guard >= 0)
        active &= instruction.guard_negated ? ~lanes_with(instruction.guard) : lanes_with(instruction.guard);
      if (active == 0) continue;
      switch (instruction.flow) {
        case Flow::branch:
          park({instruction.target, active});
          return park({place_ + 1, path.lanes & ~active});
        case Flow::exit:
          alive_ &= ~active;
          for (Path& other : paths_) other.waits = false;  // they may have been waiting for these lanes
          return;
        case Flow::block_barrier:
          return park({place_, path.lanes, true});
        case Flow::warp_barrier:
          if (!all_members_are_here(instruction, active)) return park({place_, path.lanes, true});
          break;
        case Flow::next:
          break;
      }
      if (instruction.rounding != FE_TONEAREST) std::fesetround(instruction.rounding);
      instruction.execute(instruction, warp_, active);
      if (instruction.rounding != FE_TONEAREST) std::fesetround(FE_TONEAREST);
    }
    park({place_, path.lanes});
  }

  const Kernel& kernel_;
  Warp warp_;
  Lanes launched_, alive_ = 0;
  std::vector<Path> paths_;
  int place_ = 0;  // of the instruction that is running
};

void run_block(std::vector<RunningWarp>& warps) {
  while (true) {
    const Instruction* barrier = warps[0].run();
    for (std::size_t i = 1; i < warps.size(); ++i) {
      if (warps[i].run() != barrier) throw Fault("the warps of a block do not all reach the same barrier");
    }
    if (barrier == nullptr) return;
    const auto votes_yes = [&](const RunningWarp& warp) { return warp.votes_yes(*barrier); };
    const bool any_yes = barrier->mode != 0 && std::any_of(warps.begin(), warps.end(), votes_yes);
    for (RunningWarp& warp : warps) warp.pass(*barrier, any_yes);
  }
}

}  // namespace

std::size_t run_grid(const Kernel& kernel, const Launch& launch, GlobalMemory& memory) {
  const testing::FlushDenormals flush;
  const auto threads = static_cast<int>(launch.threads);
  const int count = (threads + warp_size - 1) / warp_size;
  static std::vector<Register> registers;  // megabytes, so they are kept from launch to launch
  registers.resize(std::max<std::size_t>(registers.size(), count * kernel.registers));
  BlockMemory block{memory, {}, launch.parameters, {}, kernel.local_bytes};
  std::vector<RunningWarp> warps;
  warps.reserve(count);
  for (int i = 0; i < count; ++i)
    warps.emplace_back(kernel, block, i * warp_size, threads, &registers[i * kernel.registers]);

  for (unsigned number = 0; number < launch.blocks; ++number) {
    block.shared.assign(launch.shared_bytes, std::byte{poison});
    block.local.assign(threads * kernel.local_bytes, std::byte{poison});
    for (RunningWarp& warp : warps) warp.start(number);
    run_block(warps);
  }
  std::size_t tensor_instructions = 0;
  for (const RunningWarp& warp : warps) tensor_instructions += warp.tensor_instructions();
  return tensor_instructions;
}

}  // namespace tacet::virtual_card
