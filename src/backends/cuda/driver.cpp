#include "backends/cuda/driver.hpp"

#include <array>

#include "base/cuda_libraries.hpp"
#include "base/fail.hpp"

namespace adjoin::cuda {
namespace {

// CUdevice_attribute
constexpr int kProcessorCount = 16;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kSharedBytesOfProcessor = 81;

constexpr int kFirstToRecordOverlap = 12030;
constexpr int kFirstWithConditionalNodes = 12040;

std::string describe(const Driver& api, Status status) {
  const char* text = nullptr;
  api.error_text(status, &text);
  return fmt::format("{} (error {})", text != nullptr ? text : "unknown error", status);
}

Driver open_driver() {
  const Library library = open_cuda_driver();
  Driver api{};
  library.bind(api.error_text, "cuGetErrorString");
  library.bind(api.device_count, "cuDeviceGetCount");
  library.bind(api.device_at, "cuDeviceGet");
  library.bind(api.device_name, "cuDeviceGetName");
  library.bind(api.device_attribute, "cuDeviceGetAttribute");
  library.bind(api.device_memory, "cuDeviceTotalMem_v2");
  library.bind(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.bind(api.push_context, "cuCtxPushCurrent_v2");
  library.bind(api.pop_context, "cuCtxPopCurrent_v2");
  library.bind(api.allocate, "cuMemAlloc_v2");
  library.bind(api.free, "cuMemFree_v2");
  library.bind(api.allocate_pinned, "cuMemHostAlloc");
  library.bind(api.free_pinned, "cuMemFreeHost");
  library.bind(api.pinned_address, "cuMemHostGetDevicePointer_v2");
  library.bind(api.upload, "cuMemcpyHtoDAsync_v2");
  library.bind(api.download, "cuMemcpyDtoHAsync_v2");
  library.bind(api.copy, "cuMemcpyDtoDAsync_v2");
  library.bind(api.create_stream, "cuStreamCreate");
  library.bind(api.destroy_stream, "cuStreamDestroy_v2");
  library.bind(api.synchronize, "cuStreamSynchronize");
  library.bind(api.query_stream, "cuStreamQuery");
  library.bind(api.create_event, "cuEventCreate");
  library.bind(api.destroy_event, "cuEventDestroy_v2");
  library.bind(api.record_event, "cuEventRecord");
  library.bind(api.elapsed_time, "cuEventElapsedTime");
  library.bind(api.load_module, "cuModuleLoadData");
  library.bind(api.unload_module, "cuModuleUnload");
  library.bind(api.module_function, "cuModuleGetFunction");
  library.bind(api.set_function_attribute, "cuFuncSetAttribute");
  library.bind(api.encode_tensor_map, "cuTensorMapEncodeTiled");
  library.bind(api.launch, "cuLaunchKernelEx");
  library.bind(api.begin_capture, "cuStreamBeginCapture_v2");
  library.bind(api.end_capture, "cuStreamEndCapture");
  library.bind(api.destroy_graph, "cuGraphDestroy");
  library.bind(api.instantiate, "cuGraphInstantiateWithFlags");
  library.bind(api.replay, "cuGraphLaunch");
  library.bind(api.destroy_replay, "cuGraphExecDestroy");

  Status (*initialize)(unsigned flags) = nullptr;
  Status (*read_version)(int*) = nullptr;
  library.bind(initialize, "cuInit");
  library.bind(read_version, "cuDriverGetVersion");
  int version = 0;
  gpu::watch_for_fork();
  Status status = initialize(0);
  if (status == kSuccess) status = read_version(&version);
  if (status != kSuccess) {
    fail<DeviceError>("cuda: cannot start NVIDIA's driver: {}", describe(api, status));
  }
  api.major_version = version / 1000;
  api.records_overlap = version >= kFirstToRecordOverlap;
  api.has_conditional_nodes = version >= kFirstWithConditionalNodes;
  if (api.has_conditional_nodes) {
    library.bind(api.create_condition, "cuGraphConditionalHandleCreate");
    library.bind(api.add_node, "cuGraphAddNode_v2");
    library.bind(api.capture_state, "cuStreamGetCaptureInfo_v3");
    library.bind(api.continue_capture, "cuStreamUpdateCaptureDependencies_v2");
    library.bind(api.begin_capture_into, "cuStreamBeginCaptureToGraph");
  }
  return api;
}

int attribute_of(int device, int attribute) {
  int value = 0;
  check(driver().device_attribute(&value, attribute, device), "read a GPU's properties");
  return value;
}

}  // namespace

const Driver& driver() {
  gpu::refuse_if_forked("cuda");
  static const Driver api = open_driver();
  return api;
}

void check(Status status, const char* action) {
  if (status == kSuccess) return;
  const std::string message =
      fmt::format("cuda: cannot {}: {}", action, describe(driver(), status));
  if (status == kOutOfMemory) throw MemoryError(message);
  throw DeviceError(message);
}

int device_count() {
  int count = 0;
  check(driver().device_count(&count), "count the GPUs");
  return count;
}

Properties properties_of(int index) {
  const int count = device_count();
  if (index < 0 || index >= count) {
    fail<DeviceError>("cuda: there is no device cuda:{}; the number of GPUs is {}", index, count);
  }
  int device = 0;
  std::array<char, 256> name{};
  std::size_t memory_bytes = 0;
  check(driver().device_at(&device, index), "find a GPU");
  check(driver().device_name(name.data(), name.size() - 1, device), "read a GPU's name");
  check(driver().device_memory(&memory_bytes, device), "read the size of a GPU's memory");
  return {.device = device,
          .name = name.data(),
          .architecture = (attribute_of(device, kCapabilityMajor) * 10) +
                          attribute_of(device, kCapabilityMinor),
          .processors = attribute_of(device, kProcessorCount),
          .shared_bytes = attribute_of(device, kSharedBytesOfProcessor),
          .memory_bytes = static_cast<std::int64_t>(memory_bytes)};
}

CurrentContext::CurrentContext(ContextHandle context)
    : pushed_(driver().push_context(context) == kSuccess) {}

CurrentContext::~CurrentContext() {
  ContextHandle popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

}  // namespace adjoin::cuda
