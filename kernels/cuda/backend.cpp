// The GPU as a back end: finding the card, its memory, and graphs.
#include "kernels/backend.h"

#include <cstdlib>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/cuda/compiled_rule.h"
#include "kernels/cuda/entries.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/staging.h"
#include "kernels/ranks/launch.h"

namespace tacet::kernels::cuda {
namespace {

/// The host program's stream, which stays its own, or a new one.
using SharedStream = std::shared_ptr<CUstream_st>;

SharedStream stream_of(std::optional<CudaStream> given) {
  if (given) return {*given, [](cudaStream_t) {}};
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "creating a stream");
  return {made, cudaStreamDestroy};
}

/// A captured step, and the pinned copies of what it uploads, which every replay reads again.
struct Recording {
  SharedStream stream;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  std::vector<void*> uploads;

  explicit Recording(SharedStream of) : stream(std::move(of)) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// Unchecked: this may run at exit, when the driver has gone.
  ~Recording() {
    if (!uploads.empty()) cudaStreamSynchronize(stream.get());
    if (executable != nullptr) cudaGraphExecDestroy(executable);
    if (graph != nullptr) cudaGraphDestroy(graph);
    for (void* copy : uploads) cudaFreeHost(copy);
  }
};

/// A capture refuses whatever a graph cannot replay, such as an allocation, except while one of these lives.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// As 75 for 7.5.
int capability_of(const cudaDeviceProp& card) { return card.major * 10 + card.minor; }

/// Code for sm_90a runs on compute capability 9.0 alone. TACET_HOPPER=1 turns it on.
bool may_use_warpgroups(const cudaDeviceProp& card) {
  const char* wish = std::getenv("TACET_HOPPER");
  return capability_of(card) == 90 && wish != nullptr && std::string_view(wish) == "1";
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const cudaDeviceProp& card, SharedStream stream)
      : card_(card),
        multiplies_bf16_(capability_of_code() >= 80),
        has_warpgroups_(may_use_warpgroups(card)),
        stream_(std::move(stream)) {}
  ~CudaBackend() override { cudaStreamSynchronize(stream()); }  // it may still read the staging ring

  std::string describe() const override { return card_.name; }
  std::size_t total_memory() const override { return card_.totalGlobalMem; }
  bool multiplies_bf16() const override { return multiplies_bf16_; }

  void* allocate(std::size_t bytes) override {
    const OutsideCapture once;  // the graph keeps the block
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, bytes);
    if (status != cudaErrorMemoryAllocation) {
      check(status, "allocating memory");
      return block;
    }
    cudaGetLastError();  // the caller may free its cache and try again
    return nullptr;
  }
  /// Freeing waits for the device, which a capture must not.
  void release(void* block) override {
    if (recording_ != nullptr) return released_.push_back(block);
    const cudaError_t status = cudaFree(block);
    if (status != cudaErrorCudartUnloading) check(status, "freeing memory");
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    if (recording_ == nullptr || bytes == 0) return staging_.upload(to, from, bytes);
    const OutsideCapture once;
    void*& copy = recording_->uploads.emplace_back();
    check(cudaMallocHost(&copy, bytes), "pinning host memory");
    std::memcpy(copy, from, bytes);
    check(cudaMemcpyAsync(to, copy, bytes, cudaMemcpyHostToDevice, stream()), "uploading");
  }
  void download(void* to, const void* from, std::size_t bytes) override {
    refuse_in_capture();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream()), "downloading");
    synchronize();
  }
  void synchronize() override {
    refuse_in_capture();
    check(cudaStreamSynchronize(stream()), "running queued work");
  }

  void run_rows(const void* tag, const void* kernel, DType dtype, const Grid& grid) override {
    launch_rows(stream(), tag, kernel, dtype, grid);
  }
  void matmul(const Matmul& product, const Scratch& scratch) override { blas_.multiply(product, scratch); }
  void scatter(const Scatter& scatter, const Scratch& scratch) override {
    launch_scatter(scatter, {stream(), scratch});
  }
  void attend(const Attention& call, const Scratch& scratch) override {
    launch_attention(call, nullptr, {stream(), scratch, has_warpgroups_, multiplies_bf16_});
  }
  void attend_backward(const Attention& call, const AttentionGradients& gradients,
                       const Scratch& scratch) override {
    launch_attention(call, &gradients, {stream(), scratch, has_warpgroups_, multiplies_bf16_});
  }

  const CompiledRule* compile_rule(const RuleRequest& wanted) override {
    const char* setting = std::getenv("TACET_NVRTC");
    if (setting != nullptr && std::string_view(setting) == "0") return nullptr;
    RuleRequest request = wanted;
    if (!multiplies_bf16_) request.dtype = DType::f32;  // the f32 policy reads bf16 too
    const std::string source = source_of_rule(request);
    if (!rules_.contains(source)) {
      const OutsideCapture once;
      rules_[source] = load_rule(request, source, capability_of(card_), card_.sharedMemPerBlockOptin);
    }
    return &rules_[source];
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    refuse_in_capture();
    auto recording = std::make_shared<Recording>(stream_);
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "starting a capture");
    recording_ = recording.get();
    try {
      work();
    } catch (...) {
      end_capture();  // the first error is the one to report
      cudaGetLastError();
      throw;
    }
    check(end_capture(), "capturing a graph");
    check(cudaGraphInstantiateWithFlags(&recording->executable, recording->graph, 0), "preparing a graph");
    return [recording] {
      check(cudaGraphLaunch(recording->executable, recording->stream.get()), "replaying a graph");
    };
  }

 private:
  cudaStream_t stream() const { return stream_.get(); }
  cudaError_t end_capture() {
    const cudaError_t status = cudaStreamEndCapture(stream(), &std::exchange(recording_, nullptr)->graph);
    for (void* block : std::exchange(released_, {})) release(block);
    return status;
  }
  void refuse_in_capture() const {
    if (recording_ != nullptr)
      throw std::logic_error("a step that is being captured cannot wait for the GPU");
  }

  cudaDeviceProp card_;
  bool multiplies_bf16_;
  bool has_warpgroups_;
  SharedStream stream_;
  StagingRing staging_{stream()};
  Blas blas_{stream()};
  std::map<std::string, CompiledRule> rules_;  // by their source
  Recording* recording_ = nullptr;             // during a capture
  std::vector<void*> released_;                // during a capture
};

/// CUDA knows only which release of itself the driver serves. The kernel module knows the driver's own.
std::string software_versions(int driver) {
  std::string module;
  std::getline(std::ifstream("/proc/driver/nvidia/version"), module);
  return "driver " + std::to_string(driver) + " " + module + ", cuBLAS " + std::to_string(blas_version());
}

GpuSearch search(std::optional<CudaStream> stream) {
  int cards = 0, driver = 0, chosen = 0;
  const cudaError_t status = cudaGetDeviceCount(&cards);
  cudaGetLastError();
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0)
    return {nullptr, "no NVIDIA driver was found"};
  if (status == cudaErrorNoDevice || (status == cudaSuccess && cards == 0))
    return {nullptr, "no GPU was found"};
  if (status == cudaErrorInsufficientDriver) {
    return {nullptr,
            "the NVIDIA driver is too old for CUDA " + std::to_string(CUDART_VERSION / 1000) +
                "; update it, or build with an older CUDA Toolkit",
            true};
  }
  if (status != cudaSuccess) {
    return {nullptr,
            std::string("the NVIDIA driver does not work (") + cudaGetErrorString(status) +
                "); see whether nvidia-smi does, and restart the machine if the driver was just updated",
            true};
  }

  cudaDeviceProp card{};
  // One GPU for each rank on this machine, unless a host program has chosen.
  if (const Launch launch = find_launch(); launch.ranks > 1 && !stream)
    check(cudaSetDevice(launch.local_rank % cards), "choosing this rank's GPU");
  check(cudaGetDevice(&chosen), "choosing the GPU");
  check(cudaGetDeviceProperties(&card, chosen), "asking about the GPU");
  const std::string has = std::string(card.name) + " has compute capability " + std::to_string(card.major) +
                          "." + std::to_string(card.minor);
  if (capability_of(card) < 75) return {nullptr, has + ", and the kernels need 7.5 or later", true};
  if (!has_code_for_card()) {
    return {nullptr,
            has + ", for which this build has no code; rebuild with -DCMAKE_CUDA_ARCHITECTURES=" +
                std::to_string(capability_of(card)),
            true};
  }
  return {std::make_shared<CudaBackend>(card, stream_of(stream)), "", true,
          software_versions(driver) + (may_use_warpgroups(card) ? ", warpgroups" : "")};
}

}  // namespace
}  // namespace tacet::kernels::cuda

tacet::kernels::GpuSearch tacet::kernels::open_gpu(std::optional<CudaStream> stream) {
  try {
    return cuda::search(stream);
  } catch (const std::runtime_error& error) {  // such as a card that is full, or another process's alone
    return {nullptr, error.what(), true};
  }
}
