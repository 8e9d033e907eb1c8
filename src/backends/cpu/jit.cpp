#include "backends/cpu/jit.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "backends/cpu/code_generator.hpp"
#include "backends/cpu/guards.hpp"
#include "backends/cpu/loader.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/fork.hpp"
#include "base/swept_map.hpp"
#include "exec/jobs.hpp"

namespace adjoin::cpu {
namespace {

using ExecutablePointer = std::shared_ptr<const CompiledKernel>;

/// Code that takes sizes outlives its programs, since another length is likely to come.
constexpr std::size_t kMostKeptKernels = 512;

/// The executables that are alive in this process, by key.
class LiveExecutables {
 public:
  /// Never destroyed, because another thread may be compiling when the process exits.
  static LiveExecutables& instance() {
    static LiveExecutables& live = *new LiveExecutables;
    return live;
  }

  ExecutablePointer find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto* const found = entries_.find(key);
    return found == nullptr ? nullptr : found->lock();
  }

  void add(const std::string& key, const ExecutablePointer& executable) {
    const std::scoped_lock lock(mutex_);
    entries_.set(key, executable);
  }

  /// Keeps it alive, in place of the one that was used longest ago.
  void keep(const ExecutablePointer& executable) {
    ExecutablePointer dropped;  // After the lock is, since unloading code takes another.
    const std::scoped_lock lock(mutex_);
    if (std::erase(kept_, executable) == 0 && kept_.size() == kMostKeptKernels) {
      dropped = std::move(kept_.front());
      kept_.erase(kept_.begin());
    }
    kept_.push_back(executable);
  }

 private:
  std::mutex& mutex_ = fork_safe_mutex<LiveExecutables>();
  SweptMap<std::string, std::weak_ptr<const CompiledKernel>> entries_;
  std::vector<ExecutablePointer> kept_;
};

/// Names a kernel's code for Linux's `perf`, which looks in this file alone. The object's size
/// stands in for that of its code, which is a little smaller.
void tell_profiler(const std::string& name, KernelFunction function, std::size_t bytes) {
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                             S_IRUSR | S_IWUSR));
  const std::string line =
      fmt::format("{:x} {:x} kernel {}\n", reinterpret_cast<std::uintptr_t>(function), bytes, name);
  [[maybe_unused]] const ssize_t written = write(file.number(), line.data(), line.size());
}

/// Returns the stem of the files, or nothing if no dump is asked for.
std::string dump(const std::string& key, std::string_view object, KernelFunction function) {
  const char* const folder = std::getenv("ADJOIN_DUMP");
  if (folder == nullptr || *folder == '\0') return {};
  std::string name = fmt::format("{:016x}", std::hash<std::string>()(key));
  mkdir(folder, 0777);
  replace_file(fmt::format("{}/{}.txt", folder, name), {key});
  replace_file(fmt::format("{}/{}.o", folder, name), {object});
  tell_profiler(name, function, object.size());
  return name;
}

ExecutablePointer build(const kernel::Kernel& kernel, const std::string& key, const Target& target,
                        const DiskCache& cache) {
  std::optional<std::string> object = cache.load(key);
  if (!object) {
    object = generate_object(kernel, target);
    cache.store(key, *object);
  }
  auto compiled = std::make_shared<CompiledKernel>();
  compiled->function = load_object(*object);
  compiled->tasks = kernel.tasks;
  compiled->scratch_bytes = scratch_bytes(kernel);
  compiled->dump_name = dump(key, *object, *compiled->function);
  LiveExecutables::instance().add(key, compiled);
  return compiled;
}

/// The code of `compiled`, with the tasks and the sizes of `kernel`.
ExecutablePointer bound_to(const kernel::Kernel& kernel, const ExecutablePointer& compiled) {
  if (kernel.sizes.empty()) return compiled;
  LiveExecutables::instance().keep(compiled);
  auto bound = std::make_shared<CompiledKernel>(*compiled);
  bound->tasks = kernel.tasks;
  bound->sizes = kernel.sizes;
  return bound;
}

std::vector<std::shared_ptr<const exec::Executable>> compile_as_given(
    std::span<const kernel::Kernel> kernels, const Target& target, const DiskCache& cache,
    int threads) {
  struct Job {
    const kernel::Kernel* kernel;
    const std::string* key;
    ExecutablePointer* result;
  };
  const std::string signature = code_generator_signature(target);
  std::unordered_map<std::string, ExecutablePointer> distinct;
  std::vector<const ExecutablePointer*> results;
  std::vector<Job> jobs;
  for (const kernel::Kernel& kernel : kernels) {
    const auto [entry, is_new] = distinct.try_emplace(signature + to_string(kernel));
    auto& [key, result] = *entry;
    results.push_back(&result);
    if (!is_new) continue;
    result = LiveExecutables::instance().find(key);
    if (!result) jobs.push_back({&kernel, &key, &result});
  }

  // With the longest first, the threads finish close together.
  std::sort(jobs.begin(), jobs.end(),
            [](const Job& a, const Job& b) { return a.key->size() > b.key->size(); });
  exec::run_jobs(jobs.size(), threads, [&](std::size_t i) {
    *jobs[i].result = build(*jobs[i].kernel, *jobs[i].key, target, cache);
  });

  std::vector<std::shared_ptr<const exec::Executable>> executables;
  executables.reserve(results.size());
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    executables.push_back(bound_to(kernels[i], *results[i]));
  }
  return executables;
}

}  // namespace

std::string CompiledKernel::describe() const {
  return fmt::format("kernel{}{}, {} task{}", dump_name.empty() ? "" : " ", dump_name, tasks,
                     tasks == 1 ? "" : "s");
}

std::vector<std::shared_ptr<const exec::Executable>> compile_kernels(
    std::span<const kernel::Kernel> kernels, const Target& target, const DiskCache& cache,
    int threads) {
  const GuardSide side = guard_side();
  if (side == GuardSide::None) return compile_as_given(kernels, target, cache, threads);
  std::vector<kernel::Kernel> changed(kernels.begin(), kernels.end());
  std::vector<std::shared_ptr<const GuardedScratch>> scratches;
  scratches.reserve(changed.size());
  for (kernel::Kernel& kernel : changed) {
    const bool has_scratch = !std::ranges::all_of(kernel.buffers, &kernel::Buffer::is_argument);
    scratches.push_back(has_scratch ? std::make_shared<GuardedScratch>(kernel, side) : nullptr);
  }
  auto executables = compile_as_given(changed, target, cache, threads);
  for (std::size_t i = 0; i < executables.size(); ++i) {
    if (!scratches[i]) continue;
    CompiledKernel own = static_cast<const CompiledKernel&>(*executables[i]);
    own.guarded_scratch = scratches[i];
    executables[i] = std::make_shared<const CompiledKernel>(std::move(own));
  }
  return executables;
}

}  // namespace adjoin::cpu
