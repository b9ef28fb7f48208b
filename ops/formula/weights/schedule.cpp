#include "ops/formula/weights/schedule.h"

#include <algorithm>
#include <climits>

namespace tacet::internal::formula {
namespace {

using kernels::formula::Direction;
using kernels::formula::Instruction;

/// Time is counted in phases. Direction n is phase 2n + 1, and phase 2n works on rows alone. Even passes run
/// forwards and odd ones backwards; one with nothing to do leaves no instruction.
Direction direction_of(int phase) {
  return phase % 2 == 0 ? Direction::once : phase % 4 == 1 ? Direction::forwards : Direction::backwards;
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, Id seen, const std::map<Id, Place>& given, const std::vector<Id>& results,
            Program& program)
      : graph_(graph),
        seen_(seen),
        given_(given),
        results_(results),
        program_(program),
        order_(graph.needed_by(results)),
        values_(graph.size()),
        places_(graph.size()) {}

  std::vector<Place> run() {
    start_early();
    finish_late();
    std::ranges::stable_sort(order_, {}, [&](Id id) { return values_[id].phase; });
    find_lifetimes();
    place_inputs();
    for (const Id id : order_) {
      if (!places_[id]) emit(id);
    }
    std::vector<Instruction>& code = program_.code;
    code.insert(code.begin(), starts_.begin(), starts_.end());
    phases_.insert(phases_.begin(), starts_.size(), 0);
    for (std::size_t n = 0; n < code.size(); ++n) {
      code[n].direction = direction_of(phases_[n]);
      code[n].pass_end =
          static_cast<std::int32_t>(std::ranges::upper_bound(phases_, phases_[n]) - phases_.begin());
    }
    return places_;
  }

 private:
  struct Value {
    int phase = 0;
    Id last_user = no_node;  // none for a result, which stays to the end
    bool outlives_pass = false;
  };

  bool is_by_pair(Id id) const { return graph_[id].level == Level::pair; }
  void each_operand(Id id, auto visit) const {
    for (const Id operand : graph_[id].operands) {
      if (operand != no_node) visit(operand);
    }
  }

  /// Every node gets the first phase in which its operands are there. A sum is there only after its pass.
  void start_early() {
    for (const Id id : order_) {
      const Op op = graph_[id].op;
      int& phase = values_[id].phase;
      each_operand(id, [&](Id operand) {
        const bool is_gathered = reads_row(graph_[operand].op) && !is_by_pair(operand);
        phase = std::max(phase, values_[operand].phase + (is_gathered ? 1 : 0));
      });
      if (is_by_pair(id) || reads_row(op)) phase |= 1;
      if (op == Op::before && direction_of(phase) != Direction::forwards) phase += 2;
      if (op == Op::after && direction_of(phase) != Direction::backwards) phase += 2;
    }
  }

  /// Elementwise work then waits for its first user's pass, so that it need not be kept in a strip.
  void finish_late() {
    int last_pass = 0;
    for (const Id id : order_) last_pass = std::max(last_pass, is_by_pair(id) ? values_[id].phase : 0);
    std::vector<int> first_use(graph_.size(), INT_MAX);
    for (const Id id : results_) first_use[id] = last_pass;
    for (auto id = order_.rbegin(); id != order_.rend(); ++id) {
      if (is_by_pair(*id) && !reads_row(graph_[*id].op)) values_[*id].phase = first_use[*id];
      each_operand(
          *id, [&](Id operand) { first_use[operand] = std::min(first_use[operand], values_[*id].phase); });
    }
  }

  void find_lifetimes() {
    for (const Id id : order_) {
      each_operand(id, [&](Id operand) {
        values_[operand].last_user = id;
        values_[operand].outlives_pass |= values_[operand].phase != values_[id].phase;
      });
    }
    for (const Id id : results_) values_[id] = {values_[id].phase, no_node, true};
    for (const Id id : results_) {  // so that `execute` can mostly skip where(seen, x, 0)
      const Id masked = graph_[id].operands[1];
      if (graph_[id].operands[0] == seen_ && values_[masked].last_user == id)
        values_[masked].outlives_pass = true;
    }
    values_[seen_].last_user = no_node;
  }

  /// A key's number is first copied to every lane, by an instruction of its own.
  void place_inputs() {
    new_row(1);                               // row_of_ones
    places_[seen_] = allocate(Place::strip);  // strip_of_seen
    for (const Id id : order_) {
      if (graph_[id].op == Op::number) places_[id] = new_row(graph_[id].number);
      if (graph_[id].op != Op::input || id == seen_) continue;
      if (!given_.contains(id)) places_[id] = allocate(is_by_pair(id) ? Place::strip : Place::row);
      if (given_.contains(id) && given_.at(id).kind == Place::lag) places_[id] = given_.at(id);
    }
  }

  void emit(Id id) {
    const Node& node = graph_[id];
    const auto operand = [&](int n) {
      return node.operands[n] != no_node ? places_[node.operands[n]] : Place();
    };
    Instruction instruction{.op = node.op, .a = operand(0), .b = operand(1), .c = operand(2)};
    if (node.op == Op::input) instruction.a = given_.at(id);
    if (reads_row(node.op)) instruction.b = places_[seen_];
    if (node.op == Op::before || node.op == Op::after) instruction.c = new_row(0);
    each_operand(id, [&](Id used) { release(used, id); });  // first, so that the result may take its place

    if (is_by_pair(id)) {
      places_[id] = allocate(values_[id].outlives_pass ? Place::strip : Place::chunk);
    } else if (node.op == Op::kth) {
      instruction.number = graph_[node.operands[1]].number;
      places_[id] = new_row(-HUGE_VAL);
      for (int n = 1; n < instruction.number; ++n) new_row(-HUGE_VAL);
    } else {
      places_[id] = reads_row(node.op) ? new_row(node.op == Op::max ? -HUGE_VAL : 0) : allocate(Place::row);
    }
    instruction.result = places_[id];
    program_.code.push_back(instruction);
    phases_.push_back(values_[id].phase);
  }

  Place new_row(double start) {
    starts_.push_back({.op = Op::number, .result = allocate(Place::row), .number = start});
    return starts_.back().result;
  }

  Place allocate(Place::Kind kind) {
    if (std::vector<Place>& spare = released_[kind]; !spare.empty()) {
      const Place place = spare.back();
      spare.pop_back();
      return place;
    }
    kernels::formula::Slots& slots = program_.slots;
    Index& count = kind == Place::row ? slots.rows : kind == Place::chunk ? slots.chunks : slots.strips;
    return {kind, static_cast<std::uint16_t>(count++)};
  }

  /// Rows are small, and are never used twice.
  void release(Id id, Id user) {
    if (values_[id].last_user != user || !is_by_pair(id)) return;
    values_[id].last_user = no_node;
    released_[places_[id].kind].push_back(places_[id]);
  }

  const Graph& graph_;
  Id seen_;
  const std::map<Id, Place>& given_;
  const std::vector<Id>& results_;
  Program& program_;
  std::vector<Id> order_;
  std::vector<Value> values_;
  std::vector<Place> places_;
  std::vector<Instruction> starts_;  // they set constants and clear sums, before all else
  std::vector<int> phases_;          // of each instruction
  std::map<Place::Kind, std::vector<Place>> released_;
};

}  // namespace

std::vector<Place> schedule(const Graph& graph, Id seen, const std::map<Id, Place>& given,
                            const std::vector<Id>& results, Program& program) {
  return Scheduler(graph, seen, given, results, program).run();
}

}  // namespace tacet::internal::formula
