#include "backends/gpu/shader_backend.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "exec/available_threads.hpp"
#include "exec/jobs.hpp"

namespace adjoin::gpu {

std::vector<std::shared_ptr<const exec::Executable>> ShaderBackend::compile(
    std::span<const compiler::Fusion* const> fusions) {
  constexpr int kMostThreads = 16;
  std::vector<std::shared_ptr<const exec::Executable>> executables(fusions.size());
  exec::run_jobs(fusions.size(), std::min(exec::available_threads(), kMostThreads),
                 [&](std::size_t i) { executables[i] = build(*fusions[i]); });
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
