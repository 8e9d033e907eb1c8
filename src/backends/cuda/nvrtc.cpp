#include "backends/cuda/nvrtc.hpp"

#include <algorithm>

#include "backends/cuda/block_product.hpp"
#include "base/cuda_libraries.hpp"
#include "base/fail.hpp"
#include "exec/available_threads.hpp"
#include "exec/jobs.hpp"

namespace adjoin::cuda {

/// Declared after nvrtc.h.
struct SourceCompiler::Api {
  using Result = int;
  using Program = struct OpaqueProgram*;

  explicit Api(const Library& library) {
    library.bind(error_text, "nvrtcGetErrorString");
    library.bind(version, "nvrtcVersion");
    library.bind(architecture_count, "nvrtcGetNumSupportedArchs");
    library.bind(architectures, "nvrtcGetSupportedArchs");
    library.bind(create, "nvrtcCreateProgram");
    library.bind(destroy, "nvrtcDestroyProgram");
    library.bind(compile, "nvrtcCompileProgram");
    library.bind(log_size, "nvrtcGetProgramLogSize");
    library.bind(log, "nvrtcGetProgramLog");
    library.bind(cubin_size, "nvrtcGetCUBINSize");
    library.bind(cubin, "nvrtcGetCUBIN");
  }

  void check(Result result) const {
    if (result != 0) fail<DeviceError>("cuda: NVRTC failed: {}", error_text(result));
  }

  bool knows(int architecture) const {
    int count = 0;
    check(architecture_count(&count));
    std::vector<int> known(count);
    check(architectures(known.data()));
    return std::find(known.begin(), known.end(), architecture) != known.end();
  }

  std::string read(Program program, Result (*measure)(Program, std::size_t*),
                   Result (*fill)(Program, char*)) const {
    std::size_t size = 0;
    check(measure(program, &size));
    std::string bytes(size, '\0');
    check(fill(program, bytes.data()));
    return bytes;
  }

  const char* (*error_text)(Result);
  Result (*version)(int* major, int* minor);
  Result (*architecture_count)(int*);
  Result (*architectures)(int*);
  Result (*create)(Program*, const char* source, const char* name, int header_count,
                   const char* const* headers, const char* const* header_names);
  Result (*destroy)(Program*);
  Result (*compile)(Program, int option_count, const char* const* options);
  Result (*log_size)(Program, std::size_t*);
  Result (*log)(Program, char*);
  Result (*cubin_size)(Program, std::size_t*);
  Result (*cubin)(Program, char*);
};

namespace {

constexpr int kMostThreads = 16;

}  // namespace

SourceCompiler::SourceCompiler(int architecture, int newest_major, DiskCache cache)
    : api_(std::make_shared<Api>(open_cuda_library("nvrtc", newest_major))),
      options_{fmt::format("--gpu-architecture=sm_{}{}", architecture,
                           architecture == kBlockProductArchitecture ? "a" : ""),
               "--fmad=false",
               "--ftz=false",
               "--prec-div=true",
               "--prec-sqrt=true",
               "--disable-warnings"},
      cache_(std::move(cache)) {
  int major = 0;
  int minor = 0;
  api_->check(api_->version(&major, &minor));
  if (!api_->knows(architecture)) {
    fail<DeviceError>("cuda: NVRTC {}.{} cannot compile for a GPU of compute capability {}.{}",
                      major, minor, architecture / 10, architecture % 10);
  }
  // Leaves out declarations that take longer to parse than most kernels.
  if (std::pair(major, minor) >= std::pair(12, 4)) options_.emplace_back("--minimal");
  key_prefix_ = fmt::format("nvrtc {}.{}", major, minor);
  for (const std::string& option : options_) key_prefix_ += " " + option;
  key_prefix_ += '\n';
}

std::vector<std::string> SourceCompiler::compile(std::span<const std::string> sources) const {
  std::vector<std::string> cubins(sources.size());
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    cubins[i] = cache_.load(key_prefix_ + sources[i]).value_or("");
    if (cubins[i].empty()) missing.push_back(i);
  }
  // Longest first, so that the threads finish together.
  std::sort(missing.begin(), missing.end(),
            [&](std::size_t a, std::size_t b) { return sources[a].size() > sources[b].size(); });

  const int threads = std::min(exec::available_threads(), kMostThreads);
  exec::run_jobs(missing.size(), threads, [&](std::size_t turn) {
    const std::size_t i = missing[turn];
    cubins[i] = compile_one(sources[i]);
    cache_.store(key_prefix_ + sources[i], cubins[i]);
  });
  return cubins;
}

std::string SourceCompiler::compile_one(const std::string& source) const {
  Api::Program program = nullptr;
  api_->check(api_->create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Api::Program, decltype(Api::destroy)> owner(&program, api_->destroy);

  std::vector<const char*> options;
  for (const std::string& option : options_) options.push_back(option.c_str());
  const Api::Result result =
      api_->compile(program, static_cast<int>(options.size()), options.data());
  if (result != 0) {
    fail<DeviceError>("cuda: NVRTC cannot compile a kernel: {}\n{}", api_->error_text(result),
                      api_->read(program, api_->log_size, api_->log).c_str());
  }
  return api_->read(program, api_->cubin_size, api_->cubin);
}

}  // namespace adjoin::cuda
