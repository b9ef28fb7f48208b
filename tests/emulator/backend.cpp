// The emulator as a back end, so that the whole stack runs on it. It launches the shipped kernels; only
// memory and the product that stands in for cuBLASLt are its own.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <vector>

#include "engine/context.h"
#include "kernels/cuda/column_major.h"
#include "tests/emulator/compiled_rule.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/hardware.h"

namespace tacet::kernels::emulator {
namespace {

constexpr std::size_t guard_bytes = 256, most_poisoned = std::size_t{1} << 28;
constexpr char guard = '\xFE';  // a huge negative number, which shows if it is read

float read_element(const void* data, DType dtype, Index place) {
  return dtype == DType::bf16 ? static_cast<const Bf16*>(data)[place]
                              : static_cast<const float*>(data)[place];
}

/// op(matrix), dense and column-major. It checks the layout as cuBLASLt does.
std::vector<float> unpack(const void* data, DType dtype, const ColumnMajor& matrix, Index item) {
  if (matrix.lead < matrix.rows) throw std::logic_error("GPU emulator: a matrix's columns overlap");
  std::vector<float> dense(matrix.rows * matrix.columns);
  for (Index j = 0; j < matrix.columns; ++j) {
    for (Index i = 0; i < matrix.rows; ++i) {
      dense[matrix.transposed ? j + i * matrix.columns : i + j * matrix.rows] =
          read_element(data, dtype, item * matrix.batch_stride + i + j * matrix.lead);
    }
  }
  return dense;
}

/// Reads only the column-major description that cuBLASLt is given, so every product tests that too.
void multiply_column_major(const Matmul& p, Index item) {
  const ColumnMajorProduct shapes = column_major(p);
  const ColumnMajor& result = shapes.result;
  const Index inner = shapes.left.transposed ? shapes.left.rows : shapes.left.columns;
  const std::vector<float> left = unpack(p.b.data, p.dtype, shapes.left, item);
  const std::vector<float> right = unpack(p.a.data, p.dtype, shapes.right, item);
  std::vector<float> sums = unpack(p.c.data, p.result, result, item);
  for (Index j = 0; j < result.columns; ++j) {
    float* column = &sums[j * result.rows];
    for (Index i = 0; i < result.rows; ++i)
      column[i] = p.bias != nullptr ? read_element(p.bias, p.result, i) : (p.accumulate ? column[i] : 0);
    for (Index k = 0; k < inner; ++k)
      for (Index i = 0; i < result.rows; ++i) column[i] += left[i + k * result.rows] * right[k + j * inner];
    const Index first = item * result.batch_stride + j * result.lead;
    for (Index i = 0; i < result.rows; ++i) {
      if (p.result == DType::bf16) static_cast<Bf16*>(p.c.data)[first + i] = Bf16(column[i]);
      if (p.result == DType::f32) static_cast<float*>(p.c.data)[first + i] = column[i];
    }
  }
}

class EmulatorBackend final : public Backend {
 public:
  std::string describe() const override { return "emulator of a GPU"; }
  std::size_t total_memory() const override { return internal::backend(Device::cpu).total_memory(); }
  bool multiplies_bf16() const override { return true; }

  /// New memory is NaN, between guards. Of a huge block only the start is, so the rest costs no pages.
  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    if (bytes > total_memory() || posix_memalign(&memory, 256, bytes + 2 * guard_bytes) != 0) return nullptr;
    char* data = static_cast<char*>(memory) + guard_bytes;
    std::fill_n(data - guard_bytes, guard_bytes, guard);
    std::fill_n(data, bytes <= most_poisoned ? bytes : guard_bytes, '\xFF');
    std::fill_n(data + bytes, guard_bytes, guard);
    blocks_[data] = bytes;
    return data;
  }
  void release(void* block) override {
    char* data = static_cast<char*>(block);
    check_guards(data, blocks_.at(data));
    blocks_.erase(data);
    std::free(data - guard_bytes);
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    const auto* first = static_cast<const char*>(from);
    enqueue([to, copy = std::vector<char>(first, first + bytes)] {
      std::copy(copy.begin(), copy.end(), static_cast<char*>(to));
    });
  }
  void download(void* to, const void* from, std::size_t bytes) override {
    synchronize();
    std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
  }
  void synchronize() override {
    if (is_recording()) throw std::logic_error("a step that is being captured cannot wait for the GPU");
    for (const auto& [data, bytes] : blocks_) check_guards(data, bytes);
  }

  void run_rows(const void* tag, const void* kernel, DType dtype, const Grid& grid) override {
    launch_rows(nullptr, tag, kernel, dtype, grid);
  }
  void matmul(const Matmul& product, const Scratch&) override {
    enqueue([product] {
      for (Index item = 0; item < product.batch; ++item) multiply_column_major(product, item);
    });
  }
  void scatter(const Scatter& scatter, const Scratch& scratch) override {
    launch_scatter(scatter, {nullptr, scratch});
  }
  void attend(const Attention& call, const Scratch& scratch) override {
    launch_attention(call, nullptr, {nullptr, scratch, testing::EmulatingHopper::is_on});
  }
  void attend_backward(const Attention& call, const AttentionGradients& gradients,
                       const Scratch& scratch) override {
    launch_attention(call, &gradients, {nullptr, scratch, testing::EmulatingHopper::is_on});
  }
  const CompiledRule* compile_rule(const RuleRequest& request) override { return load_rule(request); }
  std::function<void()> capture(const std::function<void()>& work) override { return record(work); }

 private:
  static void check_guards(const char* data, std::size_t bytes) {
    static const std::string intact(guard_bytes, guard);
    if (intact.compare(0, guard_bytes, data - guard_bytes, guard_bytes) != 0 ||
        intact.compare(0, guard_bytes, data + bytes, guard_bytes) != 0)
      throw std::logic_error("GPU emulator: a kernel wrote outside its buffer");
  }

  std::map<char*, std::size_t> blocks_;
};

}  // namespace
}  // namespace tacet::kernels::emulator

tacet::kernels::Backend& tacet::testing::emulator_backend() {
  static auto* const backend = new kernels::emulator::EmulatorBackend;  // never destroyed, like the others
  return *backend;
}
