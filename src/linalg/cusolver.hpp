// cuSOLVER and cuBLAS, opened at run time, and what one kernel needs to call them. The routines are
// declared here, after cusolverDn.h and cublas_api.h, so that the build needs no toolkit.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "adjoin/extension.hpp"
#include "exec/lending_pool.hpp"

namespace adjoin::linalg {

/// The routines of one precision. Each `void*` after the handle is an array of that precision on
/// the device, and each `void**` an array there of such addresses. Enumerations are ints.
struct Cusolver {
  using Handle = struct OpaqueSolver*;
  using Blas = struct OpaqueBlas*;
  using Jacobi = struct OpaqueJacobiOptions*;

  int (*getrf_size)(Handle, int m, int n, void* a, int lda, int* size);
  int (*getrf)(Handle, int m, int n, void* a, int lda, void* work, int* pivots, int* status);
  int (*getrf_batched)(Blas, int n, void** a, int lda, int* pivots, int* status, int count);

  int (*trsm)(Blas, int side, int triangle, int operation, int diagonal, int m, int n,
              const void* host_scale, const void* a, int lda, void* b, int ldb);
  int (*trsm_batched)(Blas, int side, int triangle, int operation, int diagonal, int m, int n,
                      const void* host_scale, void** a, int lda, void** b, int ldb, int count);

  int (*potrf_size)(Handle, int triangle, int n, void* a, int lda, int* size);
  int (*potrf)(Handle, int triangle, int n, void* a, int lda, void* work, int size, int* status);
  int (*potrf_batched)(Handle, int triangle, int n, void** a, int lda, int* status, int count);

  int (*geqrf_size)(Handle, int m, int n, void* a, int lda, int* size);
  int (*geqrf)(Handle, int m, int n, void* a, int lda, void* scales, void* work, int size,
               int* status);
  int (*geqrf_batched)(Blas, int m, int n, void** a, int lda, void** scales, int* host_status,
                       int count);
  int (*orgqr_size)(Handle, int m, int n, int k, void* a, int lda, void* scales, int* size);
  int (*orgqr)(Handle, int m, int n, int k, void* a, int lda, void* scales, void* work, int size,
               int* status);

  int (*syevd_size)(Handle, int job, int triangle, int n, void* a, int lda, void* w, int* size);
  int (*syevd)(Handle, int job, int triangle, int n, void* a, int lda, void* w, void* work,
               int size, int* status);
  int (*syevj_batched_size)(Handle, int job, int triangle, int n, void* a, int lda, void* w,
                            int* size, Jacobi, int count);
  int (*syevj_batched)(Handle, int job, int triangle, int n, void* a, int lda, void* w, void* work,
                       int size, int* status, Jacobi, int count);

  int (*gesvd_size)(Handle, int m, int n, int* size);
  int (*gesvd)(Handle, signed char u_job, signed char v_job, int m, int n, void* a, int lda,
               void* s, void* u, int ldu, void* vt, int ldvt, void* work, int size, void* unused,
               int* status);
  int (*gesvdj_batched_size)(Handle, int job, int m, int n, void* a, int lda, void* s, void* u,
                             int ldu, void* v, int ldv, int* size, Jacobi, int count);
  int (*gesvdj_batched)(Handle, int job, int m, int n, void* a, int lda, void* s, void* u, int ldu,
                        void* v, int ldv, void* work, int size, int* status, Jacobi, int count);
};

/// Throws DeviceError unless a routine's `status` is success.
void check_solver(int status);

struct SolverHandles {
  Cusolver::Handle solver = nullptr;
  Cusolver::Blas blas = nullptr;
  Cusolver::Jacobi eigh_options = nullptr;
  Cusolver::Jacobi svd_options = nullptr;
};

/// The CUDA C++ of the kernels that move matrices to and from the libraries. It defines no `T`.
extern const std::string_view kHelperSource;

/// Handles and device memory, lent to one call and tied to its stream. Nothing here waits for the
/// device, except to free memory: the next borrower's stream waits for this one's work.
class Workbench {
 public:
  /// Opens the libraries on first use. Throws DeviceError if one is missing.
  explicit Workbench(const CudaCall& call);
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;
  ~Workbench();

  const Cusolver& routines() const;
  const SolverHandles& handles() const;

  /// Device memory for the life of the workbench.
  void* scratch(std::int64_t bytes);
  void* zeros(std::int64_t bytes);
  void copy(void* target, const void* source, std::int64_t bytes) const;

  /// Runs a kernel of kHelperSource, whose parameters are `tasks` and then `arguments`.
  template <class... Arguments>
  void launch(const char* name, std::int64_t tasks, Arguments... arguments) const {
    std::array<void*, sizeof...(Arguments) + 1> addresses = {static_cast<void*>(&tasks),
                                                             static_cast<void*>(&arguments)...};
    launch_with(name, tasks, addresses.data());
  }

 private:
  struct Station;

  static exec::LendingPool<Station>::Loan borrow(int device);
  void launch_with(const char* name, std::int64_t tasks, void** arguments) const;

  DType dtype_;
  void* stream_;
  exec::LendingPool<Station>::Loan station_;
  std::size_t buffers_taken_ = 0;
};

}  // namespace adjoin::linalg
