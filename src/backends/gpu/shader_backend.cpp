#include "backends/gpu/shader_backend.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "exec/available_threads.hpp"

namespace adjoin::gpu {

std::vector<std::shared_ptr<const exec::Executable>> ShaderBackend::compile(
    std::span<const compiler::Fusion* const> fusions) {
  constexpr int64_t kMostThreads = 16;
  std::vector<std::shared_ptr<const exec::Executable>> executables(fusions.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    try {
      for (std::size_t i = next++; i < fusions.size(); i = next++) {
        executables[i] = build(*fusions[i]);
      }
    } catch (...) {
      // The other threads stop too, so that a graph is refused quickly.
      next = fusions.size();
      throw;
    }
  };
  const auto threads =
      std::min<int64_t>({std::ssize(fusions), exec::available_threads(), kMostThreads});
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < threads; ++i) helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return executables;
}

void run_alone(exec::Runtime& runtime, std::shared_ptr<const exec::Executable> executable,
               std::span<const Array> arrays) {
  exec::Plan plan;
  exec::Step& step = plan.steps.emplace_back(std::move(executable));
  std::vector<std::shared_ptr<void>> memories;
  std::vector<void*> table;
  for (const Array& array : arrays) {
    step.buffers.push_back({exec::Slot::Space::Table, std::ssize(table)});
    plan.outputs.push_back(array.type());
    table.push_back(memories.emplace_back(runtime.allocate(array.size_bytes())).get());
    runtime.upload(table.back(), array.data(), array.size_bytes());
  }
  runtime.make_context(plan)->run(table);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    runtime.download(arrays[i].data(), table[i], arrays[i].size_bytes());
  }
}

void dump(const kernel::Kernel& kernel, std::string_view code, std::string_view extension) {
  const char* const folder = std::getenv("ADJOIN_DUMP");
  if (folder == nullptr || *folder == '\0') return;
  const std::size_t name = std::hash<std::string_view>()(code);
  mkdir(folder, 0777);
  replace_file(fmt::format("{}/{:016x}.txt", folder, name), {to_string(kernel)});
  replace_file(fmt::format("{}/{:016x}.{}", folder, name, extension), {code});
}

}  // namespace adjoin::gpu
