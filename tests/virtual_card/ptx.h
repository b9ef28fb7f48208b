// Reads PTX, the text that nvcc makes of a kernel.
#pragma once

#include <map>
#include <string>

#include "tests/virtual_card/instruction.h"

namespace tacet::virtual_card {

/// Registers with a meaning of their own. The kernels use one axis of threads and one of blocks.
enum SpecialRegister { thread_register, block_register, special_registers };

/// A kernel that is ready to run, with the functions that it calls pasted in.
struct Kernel {
  std::vector<Instruction> code;
  std::vector<std::string_view> source;  // of each instruction, in the module's text
  std::vector<std::pair<int, std::uint64_t>> constants;
  int registers = special_registers;
  std::size_t parameter_bytes = 0, local_bytes = 0;
  unsigned most_threads = 1024;
};

/// One file of PTX. A kernel is decoded only when it is asked for, since a run uses few of them.
class Module {
 public:
  /// The module's constant tables go into `memory`.
  Module(std::string text, GlobalMemory& memory);
  Module(const Module&) = delete;

  bool defines(const std::string& name) const { return functions_.contains(name); }
  /// Throws a Fault that quotes any instruction or directive that the card does not know.
  Kernel decode(const std::string& name) const;

 private:
  friend class Decoder;
  struct Function {
    std::string_view header, body;
  };

  void declare_variable(std::string_view line, GlobalMemory& memory);

  std::string text_;
  std::map<std::string, Function, std::less<>> functions_;
  std::map<std::string, Address, std::less<>> variables_;
};

}  // namespace tacet::virtual_card
