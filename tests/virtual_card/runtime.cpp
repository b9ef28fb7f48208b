// The CUDA runtime, as far as Tacet calls it. It is linked in place of NVIDIA's, and refuses what the
// "CUDA Runtime API" manual forbids, with the error that the manual gives.
#include <cuda_runtime_api.h>
#include <cxxabi.h>
#include <fmt/core.h>

#include <cstring>
#include <utility>

#include "tests/virtual_card/card.h"

using namespace tacet::virtual_card;

namespace {

/// The stream's work up to this count is done when the event is.
struct Event {
  std::size_t submitted = 0;
  bool captured = false;
};

/// Every call passes through here: an injected error or an earlier fault comes first, and an error is kept.
template <class Body>
cudaError_t call(const char* function, Body body) {
  cudaError_t status = card().fatal_error;
  if (const std::optional<int> injected = card().faults.error_of(function))
    status = static_cast<cudaError_t>(*injected);
  if (status == cudaSuccess) status = body();
  if (status != cudaSuccess) card().last_error = status;
  return status;
}

cudaError_t break_capture(const std::string& what) {
  card().capture->invalidated = true;
  return refuse(cudaErrorStreamCaptureUnsupported, what + " during a capture");
}

/// For a call that a graph cannot replay. It is allowed only if the capture or the thread is in relaxed mode.
template <class Body>
cudaError_t unsafe_call(const char* function, Body body) {
  return call(function, [&] {
    const bool forbidden = card().capture && card().capture->mode != cudaStreamCaptureModeRelaxed &&
                           card().thread_mode != cudaStreamCaptureModeRelaxed;
    return forbidden ? break_capture(function) : body();
  });
}

/// Freeing waits for the whole card, which a capture forbids in every mode.
cudaError_t wait_for_card(const char* function) {
  return card().capture ? break_capture(function) : card().finish(card().submitted());
}

bool is_pinned(const void* pointer, std::size_t bytes) {
  const auto after = card().pinned.upper_bound(pointer);
  if (after == card().pinned.begin()) return false;
  const auto& [start, size] = *std::prev(after);
  return address_of(pointer) + bytes <= address_of(start) + size;
}

/// `ForwardKernel<Softmax<float, false>, TensorCores<64> >`, without the namespaces and the wrapper.
std::string readable_name(const char* symbol) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr),
                                                    free);
  std::string name = text ? text.get() : symbol;
  for (const std::string_view noise : {"tacet::", "kernels::", "cuda::", "(anonymous namespace)::"}) {
    for (std::size_t at = 0; (at = name.find(noise, at)) != name.npos;) name.erase(at, noise.size());
  }
  const std::string wrapper = "void enter<";
  if (!name.starts_with(wrapper)) return name;
  name = name.substr(wrapper.size(), name.rfind(">(") - wrapper.size());
  return name.substr(0, name.find_last_not_of(' ') + 1);
}

cudaError_t upload(void* to, const void* from, std::size_t bytes) {
  const bool pinned = is_pinned(from, bytes);
  if (card().capture && !pinned) return break_capture("an upload from pageable memory");
  // Pinned memory is read only when its turn comes; any other is staged at once.
  const auto staged = std::make_shared<std::string>(static_cast<const char*>(from), pinned ? 0 : bytes);
  return card().submit({"upload", [=] {
                          if (pinned && !is_pinned(from, bytes)) throw Fault("its pinned memory was freed");
                          std::byte* target = card().memory.touch(address_of(to), bytes, Access::write);
                          std::memcpy(target, pinned ? from : staged->data(), bytes);
                          return 0;
                        }});
}

cudaError_t download(void* to, const void* from, std::size_t bytes) {
  const cudaError_t status =
      card().submit({"download", [=] {
                       std::memcpy(to, card().memory.touch(address_of(from), bytes, Access::read), bytes);
                       return 0;
                     }});
  return status != cudaSuccess || is_pinned(to, bytes) ? status
                                                       : wait_for_card("a download to pageable memory");
}

}  // namespace

extern "C" {

// What nvcc's host code calls at start-up, to register its kernels.
void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 0; }
void __cudaRegisterFunction(void**, const char* stub, char*, const char* symbol) {
  card().kernels[stub] = {symbol, readable_name(symbol)};
}

// What its stubs call for `kernel<<<…>>>(…)`, which Tacet never writes.
void __cudaPopCallConfiguration() { std::abort(); }
void __cudaGetKernel() { std::abort(); }
void __cudaLaunchKernel() { std::abort(); }

cudaError_t cudaGetLastError() { return std::exchange(card().last_error, card().fatal_error); }

const char* cudaGetErrorString(cudaError_t error) {
  static std::map<int, std::string> texts;
  return texts.try_emplace(error, fmt::format("error {}", static_cast<int>(error))).first->second.c_str();
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return call("cudaDriverGetVersion", [] { return cudaSuccess; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call("cudaGetDeviceCount", [&] {
    *count = 1;
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return call("cudaSetDevice", [&] { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; });
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return call("cudaGetDevice", [] { return cudaSuccess; });
}

/// A card with faults is another card, and its name says so.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  const std::string& faults = card().faults.settings();
  const std::string name = card().model.name + (faults.empty() ? "" : " with " + faults);
  *properties = {};
  name.copy(properties->name, sizeof properties->name - 1);
  properties->major = card().model.capability / 10;
  properties->minor = card().model.capability % 10;
  properties->sharedMemPerBlockOptin = card().model.most_shared_bytes;
  properties->totalGlobalMem = GlobalMemory::capacity;
  return call("cudaGetDeviceProperties", [] { return cudaSuccess; });
}

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  return unsafe_call("cudaMalloc", [&] {
    *block = reinterpret_cast<void*>(card().memory.allocate(bytes));  // NOLINT(performance-no-int-to-ptr)
    return *block != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* block) {
  return call("cudaFree", [&] {
    const cudaError_t status = wait_for_card("cudaFree");
    if (status != cudaSuccess || block == nullptr || card().memory.release(address_of(block))) return status;
    return refuse(cudaErrorInvalidValue, "cudaFree of what is no allocation");
  });
}

cudaError_t cudaMallocHost(void** block, std::size_t bytes) {
  return unsafe_call("cudaMallocHost", [&] {
    *block = std::malloc(bytes);
    card().pinned[*block] = bytes;
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* block) {
  return unsafe_call("cudaFreeHost", [&] {
    if (card().pinned.erase(block) == 0)
      return refuse(cudaErrorInvalidValue, "cudaFreeHost of unpinned memory");
    std::free(block);
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  return call("cudaMemcpyAsync", [&] {
    const bool up = kind == cudaMemcpyHostToDevice;
    if (bytes == 0) return cudaSuccess;
    if ((!up && kind != cudaMemcpyDeviceToHost) || !card().memory.holds(address_of(up ? to : from), bytes) ||
        space_of(address_of(up ? from : to)) != Space::generic)
      return refuse(cudaErrorInvalidValue, "a copy whose ends are not where its kind says");
    return up ? upload(to, from, bytes) : download(to, from, bytes);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = card().model.capability;
  return call("cudaFuncGetAttributes", [] { return cudaSuccess; });
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return call("cudaFuncSetAttribute", [&] {
    if (!card().kernels.contains(stub)) return cudaErrorInvalidDeviceFunction;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > card().model.most_shared_bytes)
      return refuse(cudaErrorInvalidValue, "more shared memory than a block can have");
    card().kernels.at(stub).most_shared_bytes = value;
    return cudaSuccess;
  });
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  return call("cudaLaunchKernel", [&] {
    if (card().capture && stream != card().capture->stream)
      return break_capture("a launch on another stream");
    if (!card().kernels.contains(stub)) return cudaErrorInvalidDeviceFunction;
    CompiledKernel& compiled = card().kernels.at(stub);
    const Kernel& kernel = card().load(compiled);
    if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > kernel.most_threads ||
        grid.y * grid.z * block.y * block.z != 1)
      return refuse(cudaErrorInvalidConfiguration, "a grid or block that " + compiled.name + " cannot have");
    if (shared_bytes > compiled.most_shared_bytes)
      return refuse(cudaErrorInvalidValue, "more shared memory than was reserved for " + compiled.name);
    if (kernel.parameter_bytes > 4096) return refuse(cudaErrorInvalidValue, "over 4 KB of parameters");
    Launch launch{grid.x, block.x, shared_bytes, std::vector<std::byte>(kernel.parameter_bytes)};
    if (kernel.parameter_bytes > 0)
      std::memcpy(launch.parameters.data(), arguments[0], kernel.parameter_bytes);
    const auto run = [&kernel, launch] { return run_grid(kernel, launch, card().memory); };
    return card().submit({compiled.name, run, shared_bytes});
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  static auto& streams = *new std::deque<char>;
  *stream = reinterpret_cast<cudaStream_t>(&streams.emplace_back());
  return call("cudaStreamCreateWithFlags", [] { return cudaSuccess; });
}

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  return call("cudaStreamSynchronize", [] { return wait_for_card("cudaStreamSynchronize"); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  static auto& events = *new std::deque<Event>;
  *event = reinterpret_cast<cudaEvent_t>(&events.emplace_back());
  return call("cudaEventCreateWithFlags", [] { return cudaSuccess; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  *reinterpret_cast<Event*>(event) = {card().submitted(), card().capture.has_value()};
  return call("cudaEventRecord", [] { return cudaSuccess; });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return unsafe_call("cudaEventSynchronize", [&] {
    const Event& recorded = *reinterpret_cast<Event*>(event);
    return recorded.captured ? cudaErrorCapturedEvent : card().finish(recorded.submitted);
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, card().thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call("cudaStreamBeginCapture", [&] {
    if (stream == nullptr)
      return refuse(cudaErrorStreamCaptureUnsupported, "a capture of the default stream");
    if (card().capture) return refuse(cudaErrorIllegalState, "a capture within a capture");
    card().capture = {stream, mode};
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  std::optional<Card::Capture> ended = std::exchange(card().capture, {});
  *graph = nullptr;
  return call("cudaStreamEndCapture", [&] {
    if (!ended) return cudaErrorIllegalState;
    if (ended->invalidated) return cudaErrorStreamCaptureInvalidated;
    *graph = reinterpret_cast<cudaGraph_t>(new Graph(std::move(ended->graph)));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  return call("cudaGraphInstantiateWithFlags", [&] {
    *executable = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t) {
  return call("cudaGraphLaunch", [&] {
    if (card().capture) return break_capture("cudaGraphLaunch");
    card().replay(*reinterpret_cast<Graph*>(executable));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete reinterpret_cast<Graph*>(executable);
  return cudaSuccess;
}

}  // extern "C"
