#include "linalg/cusolver.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "base/cuda_libraries.hpp"
#include "base/fail.hpp"
#include "base/fork.hpp"
#include "base/integers.hpp"

namespace adjoin::linalg {
namespace {

using cuda::check;
using cuda::driver;

/// CU_EVENT_DISABLE_TIMING
constexpr unsigned kUntimedEvent = 2;
/// A larger buffer is freed when its call ends.
constexpr int64_t kLargestKeptBuffer = int64_t{64} << 20;

Cusolver bind_routines(const Library& solver, const Library& blas, char precision) {
  const auto from_solver = [&](auto& function, std::string_view name) {
    solver.bind(function, fmt::format("cusolverDn{}{}", precision, name).c_str());
  };
  const auto from_blas = [&](auto& function, std::string_view name) {
    blas.bind(function, fmt::format("cublas{}{}", precision, name).c_str());
  };
  Cusolver routines{};
  from_solver(routines.getrf_size, "getrf_bufferSize");
  from_solver(routines.getrf, "getrf");
  from_blas(routines.getrf_batched, "getrfBatched");
  from_blas(routines.trsm, "trsm_v2");
  from_blas(routines.trsm_batched, "trsmBatched");
  from_solver(routines.potrf_size, "potrf_bufferSize");
  from_solver(routines.potrf, "potrf");
  from_solver(routines.potrf_batched, "potrfBatched");
  from_solver(routines.geqrf_size, "geqrf_bufferSize");
  from_solver(routines.geqrf, "geqrf");
  from_blas(routines.geqrf_batched, "geqrfBatched");
  from_solver(routines.orgqr_size, "orgqr_bufferSize");
  from_solver(routines.orgqr, "orgqr");
  from_solver(routines.syevd_size, "syevd_bufferSize");
  from_solver(routines.syevd, "syevd");
  from_solver(routines.syevj_batched_size, "syevjBatched_bufferSize");
  from_solver(routines.syevj_batched, "syevjBatched");
  from_solver(routines.gesvd_size, "gesvd_bufferSize");
  from_solver(routines.gesvd, "gesvd");
  from_solver(routines.gesvdj_batched_size, "gesvdjBatched_bufferSize");
  from_solver(routines.gesvdj_batched, "gesvdjBatched");
  return routines;
}

struct Api {
  Api() {
    const Library blas = open_cuda_library("cublas", driver().major_version);
    const Library solver = open_cuda_library("cusolver", driver().major_version, 1);
    singles = bind_routines(solver, blas, 'S');
    doubles = bind_routines(solver, blas, 'D');
    solver.bind(create_solver, "cusolverDnCreate");
    solver.bind(set_solver_stream, "cusolverDnSetStream");
    solver.bind(create_eigh_options, "cusolverDnCreateSyevjInfo");
    solver.bind(create_svd_options, "cusolverDnCreateGesvdjInfo");
    blas.bind(create_blas, "cublasCreate_v2");
    blas.bind(set_blas_stream, "cublasSetStream_v2");
    const Library cuda = open_cuda_driver();
    cuda.bind(wait_for_event, "cuStreamWaitEvent");
    cuda.bind(fill_bytes, "cuMemsetD8Async");
  }

  Cusolver singles;
  Cusolver doubles;
  int (*create_solver)(Cusolver::Handle*);
  int (*set_solver_stream)(Cusolver::Handle, void* stream);
  int (*create_eigh_options)(Cusolver::Jacobi*);
  int (*create_svd_options)(Cusolver::Jacobi*);
  int (*create_blas)(Cusolver::Blas*);
  int (*set_blas_stream)(Cusolver::Blas, void* stream);
  cuda::Status (*wait_for_event)(void* stream, cuda::EventHandle, unsigned flags);
  cuda::Status (*fill_bytes)(void* target, unsigned char byte, std::size_t count, void* stream);
};

const Api& api() {
  static const Api opened;
  return opened;
}

cuda::StreamHandle as_stream(void* stream) { return static_cast<cuda::StreamHandle>(stream); }

struct Buffer {
  /// Queued work may still use the memory.
  void free_after(void* stream) {
    if (address == nullptr) return;
    driver().synchronize(as_stream(stream));
    driver().free(address);
    *this = {};
  }

  void* address = nullptr;
  int64_t bytes = 0;
};

}  // namespace

void check_solver(int status) {
  if (status != 0) fail<DeviceError>("linalg: cuSOLVER or cuBLAS failed with status {}", status);
}

/// Never destroyed: at exit the libraries may go first.
struct Workbench::Station {
  explicit Station(int device) {
    const cuda::SourceCompiler compiler(cuda::properties_of(device).architecture,
                                        driver().major_version, DiskCache::from_environment());
    const std::vector<std::string> images =
        compiler.compile(std::array{fmt::format("using T = float;\n{}", kHelperSource),
                                    fmt::format("using T = double;\n{}", kHelperSource)});
    check(driver().load_module(&single_helpers, images[0].data()), "load kernels");
    check(driver().load_module(&double_helpers, images[1].data()), "load kernels");
    check(driver().create_event(&last_use, kUntimedEvent), "create an event");
    check_solver(api().create_solver(&handles.solver));
    check_solver(api().create_blas(&handles.blas));
    check_solver(api().create_eigh_options(&handles.eigh_options));
    check_solver(api().create_svd_options(&handles.svd_options));
  }

  SolverHandles handles;
  cuda::ModuleHandle single_helpers = nullptr;
  cuda::ModuleHandle double_helpers = nullptr;
  cuda::EventHandle last_use = nullptr;
  /// A call's requests for scratch memory take these in order.
  std::vector<Buffer> buffers;
};

exec::LendingPool<Workbench::Station>::Loan Workbench::borrow(int device) {
  static auto* const pools = new std::map<int, exec::LendingPool<Station>>;
  api();
  std::unique_lock lock(fork_safe_mutex<Workbench>());
  exec::LendingPool<Station>& pool = (*pools)[device];
  lock.unlock();
  return pool.borrow([&] { return std::make_unique<Station>(device); });
}

Workbench::Workbench(const CudaCall& call)
    : dtype_(call.operands[0].dtype()),
      stream_(call.stream),
      station_(borrow(call.operands[0].device().index)) {
  check(api().wait_for_event(stream_, station_->last_use, 0), "order two streams");
  check_solver(api().set_solver_stream(handles().solver, stream_));
  check_solver(api().set_blas_stream(handles().blas, stream_));
}

Workbench::~Workbench() {
  // A failure of the stream is reported by the run that owns it.
  driver().record_event(station_->last_use, as_stream(stream_));
  for (Buffer& buffer : station_->buffers) {
    if (buffer.bytes > kLargestKeptBuffer) buffer.free_after(stream_);
  }
}

const Cusolver& Workbench::routines() const {
  return dtype_ == DType::F32 ? api().singles : api().doubles;
}

const SolverHandles& Workbench::handles() const { return station_->handles; }

void* Workbench::scratch(int64_t bytes) {
  if (buffers_taken_ == station_->buffers.size()) station_->buffers.emplace_back();
  Buffer& buffer = station_->buffers[buffers_taken_++];
  bytes = std::max<int64_t>(bytes, 1);
  if (buffer.bytes < bytes) {
    buffer.free_after(stream_);
    check(driver().allocate(&buffer.address, bytes), "allocate a factorisation's workspace");
    buffer.bytes = bytes;
  }
  return buffer.address;
}

void* Workbench::zeros(int64_t bytes) {
  void* const memory = scratch(bytes);
  check(api().fill_bytes(memory, 0, bytes, stream_), "clear memory");
  return memory;
}

void Workbench::copy(void* target, const void* source, int64_t bytes) const {
  check(driver().copy(target, source, bytes, as_stream(stream_)), "copy an array");
}

void Workbench::launch_with(const char* name, int64_t tasks, void** arguments) const {
  constexpr unsigned kThreads = 128;
  cuda::ModuleHandle helpers =
      dtype_ == DType::F32 ? station_->single_helpers : station_->double_helpers;
  cuda::FunctionHandle function = nullptr;
  check(driver().module_function(&function, helpers, name), "find a kernel");
  const auto blocks = static_cast<unsigned>(divide_up(tasks, kThreads));
  const cuda::LaunchConfiguration configuration{
      .grid = {blocks, 1, 1}, .block = {kThreads, 1, 1}, .stream = as_stream(stream_)};
  check(driver().launch(&configuration, function, arguments, nullptr), "launch a kernel");
}

}  // namespace adjoin::linalg
