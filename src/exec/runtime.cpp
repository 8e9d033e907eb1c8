#include "exec/runtime.hpp"

#include <vector>

#include "base/fail.hpp"

namespace adjoin::exec {

IndexFault Context::run_timed(std::span<void* const> /*table*/, std::span<double> /*ends*/) {
  fail<UnsupportedError>("profile: this device cannot time its steps");
}

void call_on_host(Runtime& runtime, const HostCall& call, std::span<void* const> buffers) {
  std::vector<Array> copies;
  copies.reserve(call.types.size());
  const std::size_t first_result = call.types.size() - call.result_count;
  for (std::size_t i = 0; i < call.types.size(); ++i) {
    const Array& copy = copies.emplace_back(Array::empty(call.types[i].shape, call.types[i].dtype));
    if (i < first_result && copy.size() > 0)
      runtime.download(copy.data(), buffers[i], copy.size_bytes());
  }
  (*call.function)(copies);
  for (std::size_t i = first_result; i < copies.size(); ++i) {
    if (copies[i].size() > 0) runtime.upload(buffers[i], copies[i].data(), copies[i].size_bytes());
  }
}

}  // namespace adjoin::exec
