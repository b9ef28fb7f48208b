#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/targets.h"

namespace tacet::kernels {
namespace {

using dnnl::memory;

memory::desc layout_of(const Matrices& x, Index rows, Index columns, DType dtype) {
  return {{rows, columns},
          dtype == DType::bf16 ? memory::data_type::bf16 : memory::data_type::f32,
          x.transposed ? memory::dims{1, x.lead} : memory::dims{x.lead, 1}};
}

dnnl::matmul::primitive_desc plan_product(const Matmul& p, const dnnl::engine& engine) {
  const memory::desc a = layout_of(p.a, p.m, p.k, p.dtype);
  const memory::desc b = layout_of(p.b, p.k, p.n, p.dtype);
  const memory::desc c = layout_of(p.c, p.m, p.n, p.result);
  const memory::desc bias = p.bias != nullptr ? layout_of({.lead = p.n}, 1, p.n, p.result) : memory::desc();
  dnnl::post_ops afterwards;
  if (p.accumulate) afterwards.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(afterwards);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR < 3
  return {dnnl::matmul::desc(a, b, bias, c), attributes, engine};
#else
  return {engine, a, b, bias, c, attributes};
#endif
}

/// A thread's own. oneDNN compiles a kernel for each shape, and even to find one again takes longer than a
/// small product does.
class OneDnnWorker {
 public:
  void multiply(const Matmul& p) {
    const Kernel& kernel = kernel_for(p);
    scratch_.resize(std::max(scratch_.size(), kernel.plan.scratchpad_desc().get_size()));
    const auto at = [&](const memory::desc& layout, const void* data) {
      return memory(layout, engine_, const_cast<void*>(data));
    };
    std::unordered_map<int, memory> arguments{
        {DNNL_ARG_SRC, at(kernel.plan.src_desc(), p.a.data)},
        {DNNL_ARG_WEIGHTS, at(kernel.plan.weights_desc(), p.b.data)},
        {DNNL_ARG_DST, at(kernel.plan.dst_desc(), p.c.data)},
        {DNNL_ARG_SCRATCHPAD, at(kernel.plan.scratchpad_desc(), scratch_.data())}};
    if (p.bias != nullptr) arguments[DNNL_ARG_BIAS] = at(kernel.plan.bias_desc(), p.bias);
    kernel.primitive.execute(stream_, arguments);
    stream_.wait();
  }

 private:
  struct Kernel {
    dnnl::matmul::primitive_desc plan;
    dnnl::matmul primitive{plan};
  };
  using Key = std::tuple<std::array<Index, 6>, std::array<bool, 4>, DType>;
  static constexpr std::size_t most_kernels = 1024;  // each new length of text brings new shapes

  const Kernel& kernel_for(const Matmul& p) {
    const Key key{{p.m, p.n, p.k, p.a.lead, p.b.lead, p.c.lead},
                  {p.a.transposed, p.b.transposed, p.bias != nullptr, p.accumulate},
                  p.result};
    if (kernels_.size() > most_kernels) kernels_.clear();
    if (!kernels_.contains(key)) kernels_.emplace(key, Kernel{plan_product(p, engine_)});
    return kernels_.at(key);
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Kernel> kernels_;
  std::vector<char> scratch_;
};

/// Such as "brg:avx512_core_amx". Empty if oneDNN cannot multiply bf16 on this processor.
std::string name_of_onednn_kernel() {
  constexpr Index side = 256;
  const Matrices square{.lead = side};
  const Matmul sample{DType::bf16, DType::bf16, 1, side, side, side, square, square, square};
  try {
    return plan_product(sample, dnnl::engine(dnnl::engine::kind::cpu, 0)).impl_info_str();
  } catch (const dnnl::error&) {
    return "";
  }
}

}  // namespace

bool prefers_onednn() {
  static const bool prefers = [] {
    const std::string name = name_of_onednn_kernel();
    if (!users_cpu_limit().empty()) return users_cpu_limit() == "onednn" && !name.empty();
    const auto uses = [&](const char* instructions) { return name.find(instructions) != std::string::npos; };
    return uses("amx") || uses("sve") || uses("acl");
  }();
  return prefers;
}

bool multiply_by_onednn(const Matmul& product) {
  try {
    thread_local OneDnnWorker worker;
    worker.multiply(product);
    return true;
  } catch (const std::exception&) {  // a thread's job must not throw
    return false;
  }
}

}  // namespace tacet::kernels
