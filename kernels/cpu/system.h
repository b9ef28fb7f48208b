// All that Tacet asks of the operating system beyond POSIX. Where that takes a call that only Linux has,
// there is a plainer form for other systems, which -DTACET_PORTABLE chooses on Linux too.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace tacet::kernels {

std::string processor_name();

/// What is installed, or a container's limit if that is lower.
std::size_t usable_memory();

/// How many cores a container's quota of time is worth, rounded up. More threads than that use it up early
/// in each period, and then all of them wait.
std::optional<int> cores_in_quota(const std::string& control_groups = "/sys/fs/cgroup");

/// The calling thread's, or −1 if the system does not say.
int current_core();
/// Moves the calling thread to another core at once, and pins nothing.
void leave_core(int core);

/// Faulting a large block in by small pages takes longer than reading a model into it.
void ask_for_huge_pages(void* block, std::size_t bytes);

/// A path at which the running program can be read and started again.
std::string own_program();
/// The file that holds this code: the program, or a shared library such as the Python module.
std::string own_library();

/// The descriptor of a new file that has no name, and that no started program inherits; −1 on failure.
int open_nameless_file();

/// Asks for this signal when the parent process ends. It is safe between `fork` and `exec`.
void signal_when_orphaned(int signal);

}  // namespace tacet::kernels
