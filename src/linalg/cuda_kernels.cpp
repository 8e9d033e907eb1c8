// The routines on cuSOLVER and cuBLAS, whose matrices are column-major. Many small matrices go to
// the batched routines, and few or large ones one by one. No element visits the host.
#include <limits>

#include "base/fail.hpp"
#include "linalg/cusolver.hpp"
#include "linalg/kernels.hpp"

namespace adjoin::linalg {

const std::string_view kHelperSource = R"(
using Index = long long;
struct Strides { Index matrix, row, column; };

#define KERNEL extern "C" __global__ void
#define TAKE_TASK \
  const Index task = Index(blockIdx.x) * blockDim.x + threadIdx.x; \
  if (task >= tasks) return

// Magnitudes order as their bits do, with infinity and then NaN last.
KERNEL find_largest(Index tasks, const T* a, Index size, Index* largest) {
  TAKE_TASK;
  const Index bits = __double_as_longlong(double(a[task])) & 0x7fffffffffffffff;
  if (bits > __ldcg(largest + task / size)) atomicMax(largest + task / size, bits);
}

__device__ int exponent_of(Index largest) {
  return largest == 0 ? 0 : ilogb(__longlong_as_double(largest));
}

// Copies dense row-major matrices to any layout. One that is not finite becomes the identity.
KERNEL load(Index tasks, const T* source, Index rows, Index columns, T* target, Strides to,
            const Index* largest, bool normalizes) {
  TAKE_TASK;
  const Index matrix = task / (rows * columns), i = task / columns % rows, j = task % columns;
  T x = i == j;
  if (isfinite(__longlong_as_double(largest[matrix]))) {
    x = normalizes ? ldexp(source[task], -exponent_of(largest[matrix])) : source[task];
  }
  target[matrix * to.matrix + i * to.row + j * to.column] = x;
}

// The way back. Keeps the lower triangle if `side` is -1, the upper if it is 1, and all if 0.
KERNEL store(Index tasks, T* target, Index rows, Index columns, const T* source, Strides from,
             const Index* largest, const int* status, int side, bool rescales) {
  TAKE_TASK;
  const Index matrix = task / (rows * columns), i = task / columns % rows, j = task % columns;
  T x = (j - i) * side < 0 ? 0 : source[matrix * from.matrix + i * from.row + j * from.column];
  if (rescales) x = ldexp(x, exponent_of(largest[matrix]));
  const bool is_good = isfinite(__longlong_as_double(largest[matrix])) && status[matrix] == 0;
  target[task] = is_good ? x : T(__int_as_float(0x7fc00000));
}

KERNEL list_addresses(Index tasks, T* first, Index size, T** addresses) {
  TAKE_TASK;
  addresses[task] = first + task * size;
}

KERNEL apply_pivots(Index tasks, const int* pivots, Index k, Index m, int* rows, int* places,
                    int* signs) {
  TAKE_TASK;
  rows += task * m;
  for (int i = 0; i < m; ++i) rows[i] = i;
  int sign = 1;
  for (int i = 0; i < k; ++i) {
    const int other = pivots[task * k + i] - 1;
    if (other <= i || other >= m) continue;
    const int row = rows[i];
    rows[i] = rows[other];
    rows[other] = row;
    sign = -sign;
  }
  for (int i = 0; i < m; ++i) places[task * m + rows[i]] = i;
  signs[task] = sign;
}

// The libraries have no batched orgqr. A task applies the reflectors to one column of the identity.
KERNEL form_q(Index tasks, const T* reflectors, Index size, const T* scales, Index k, Index m,
              Index columns, T* q) {
  TAKE_TASK;
  const Index matrix = task / columns, j = task % columns;
  q += matrix * m * columns + j;
  for (Index i = 0; i < m; ++i) q[i * columns] = i == j;
  for (Index r = min(j, k - 1); r >= 0; --r) {
    const T* v = reflectors + matrix * size + r * m;
    T along = q[r * columns];
    for (Index i = r + 1; i < m; ++i) along = fma(v[i], q[i * columns], along);
    along *= scales[matrix * k + r];
    q[r * columns] -= along;
    for (Index i = r + 1; i < m; ++i) q[i * columns] = fma(-along, v[i], q[i * columns]);
  }
}
)";

namespace {

// From cublas_api.h and cusolver_common.h.
constexpr int kLower = 0;
constexpr int kUpper = 1;
constexpr int kLeft = 0;
constexpr int kRight = 1;

/// The batched Jacobi methods take no longer side.
constexpr int kLongestJacobiSide = 32;
/// The other batched routines give a matrix few threads. They win while a side is no longer than
/// this for each matrix in the batch.
constexpr int64_t kSidePerMatrix = 32;
constexpr int64_t kSidePerMatrixInQr = 6;

struct Strides {
  int64_t matrix;
  int64_t row;
  int64_t column;

  Strides transposed() const { return {matrix, column, row}; }
};

/// Column-major matrices on the device.
struct Matrices {
  void* operator[](int64_t index) const {
    return static_cast<std::byte*>(first) + (index * strides.matrix * element_bytes);
  }

  void* first;
  Strides strides;
  int64_t element_bytes;
};

/// What `store` keeps of a matrix, as its `side`.
enum class Part : std::int8_t { Lower = -1, Whole = 0, Upper = 1 };

int narrow(int64_t extent) {
  if (extent > std::numeric_limits<int>::max()) {
    fail<UnsupportedError>("linalg: expected fewer than 2^31 matrices on CUDA, got {}", extent);
  }
  return static_cast<int>(extent);
}

class Kernels {
 public:
  explicit Kernels(const CudaCall& call)
      : call_(call),
        bench_(call),
        api_(bench_.routines()),
        solver_(bench_.handles().solver),
        blas_(bench_.handles().blas),
        a_(call.operands[0]),
        m_(narrow(a_.rows)),
        n_(narrow(a_.columns)),
        k_(std::min(m_, n_)),
        count_(narrow(a_.count)),
        element_bytes_(size_bytes(call.operands[0].dtype())) {}

  /// Row-major op(A) X = B is column-major Xᵀ op(Aᵀ) = Bᵀ. One column is the same either way.
  void solve_triangular() {
    const Extents b(call_.operands[1]);
    const Matrices a{call_.operands[0].data(), {a_.size(), 1, n_}, element_bytes_};
    const Matrices x{call_.results[0].data(), {b.size(), 1, b.columns}, element_bytes_};
    bench_.copy(x.first, call_.operands[1].data(), call_.operands[1].size_bytes());

    const bool is_vector = b.columns == 1;
    const int side = is_vector ? kLeft : kRight;
    const int rows = is_vector ? n_ : narrow(b.columns);
    const int columns = is_vector ? 1 : n_;
    const int triangle = call_.attributes.integer("is_lower") != 0 ? kUpper : kLower;
    const int operation = (call_.attributes.integer("is_transposed") != 0) != is_vector ? 1 : 0;
    const int diagonal = narrow(call_.attributes.integer("has_unit_diagonal"));
    static constexpr float kSingleOne = 1;
    static constexpr double kDoubleOne = 1;
    const void* const one =
        element_bytes_ == sizeof(float) ? static_cast<const void*>(&kSingleOne) : &kDoubleOne;
    if (is_batched()) {
      return check_solver(api_.trsm_batched(blas_, side, triangle, operation, diagonal, rows,
                                            columns, one, addresses(a), n_, addresses(x), rows,
                                            count_));
    }
    for (int i = 0; i < count_; ++i) {
      check_solver(api_.trsm(blas_, side, triangle, operation, diagonal, rows, columns, one, a[i],
                             n_, x[i], rows));
    }
  }

  void lu() {
    const Matrices a = allocate(m_, n_);
    load(a, a.strides);
    int* const pivots = integers(int64_t{count_} * k_);
    // A zero pivot is no failure, so this is not the status that `store` reads.
    int* const zero_pivots = integers(count_);
    if (is_batched() && m_ == n_) {
      check_solver(api_.getrf_batched(blas_, n_, addresses(a), n_, pivots, zero_pivots, count_));
    } else {
      int size = 0;
      check_solver(api_.getrf_size(solver_, m_, n_, a.first, m_, &size));
      void* const work = elements(size);
      for (int64_t i = 0; i < count_; ++i) {
        check_solver(api_.getrf(solver_, m_, n_, a[i], m_, work, pivots + (i * k_), zero_pivots));
      }
    }
    store(0, a.first, a.strides);
    bench_.launch("apply_pivots", count_, pivots, int64_t{k_}, a_.rows, call_.results[1].data(),
                  call_.results[2].data(), call_.results[3].data());
  }

  void cholesky() {
    const Matrices a = allocate(n_, n_);
    load(a, a.strides.transposed());
    if (is_batched()) {
      check_solver(api_.potrf_batched(solver_, kLower, n_, addresses(a), n_, status_, count_));
    } else {
      int size = 0;
      check_solver(api_.potrf_size(solver_, kLower, n_, a.first, n_, &size));
      void* const work = elements(size);
      for (int i = 0; i < count_; ++i) {
        check_solver(api_.potrf(solver_, kLower, n_, a[i], n_, work, size, status_ + i));
      }
    }
    store(0, a.first, a.strides, Part::Lower);
  }

  void qr() {
    const int q_columns = narrow(call_.results[1].shape().back());
    const Matrices a = allocate(m_, std::max(n_, q_columns));
    const Matrices scales = allocate(k_, 1);
    load(a, a.strides, true);
    if (is_batched(kSidePerMatrixInQr)) {
      int status = 0;
      check_solver(
          api_.geqrf_batched(blas_, m_, n_, addresses(a), m_, addresses(scales), &status, count_));
      store(0, a.first, a.strides, Part::Upper, true);
      void* const q = call_.results[1].data();
      bench_.launch("form_q", a_.count * q_columns, a.first, a.strides.matrix, scales.first,
                    int64_t{k_}, a_.rows, int64_t{q_columns}, q);
      return store(1, q, {a_.rows * q_columns, q_columns, 1});
    }
    int size = 0;
    int q_size = 0;
    check_solver(api_.geqrf_size(solver_, m_, n_, a.first, m_, &size));
    check_solver(api_.orgqr_size(solver_, m_, q_columns, k_, a.first, m_, scales.first, &q_size));
    void* const work = elements(std::max(size, q_size));
    for (int i = 0; i < count_; ++i) {
      check_solver(api_.geqrf(solver_, m_, n_, a[i], m_, scales[i], work, size, status_ + i));
    }
    store(0, a.first, a.strides, Part::Upper, true);
    for (int i = 0; i < count_; ++i) {
      check_solver(
          api_.orgqr(solver_, m_, q_columns, k_, a[i], m_, scales[i], work, q_size, status_ + i));
    }
    store(1, a.first, a.strides);
  }

  void eigh() {
    const int job = call_.results.size() > 1 ? 1 : 0;
    const Matrices a = allocate(n_, n_);
    const Matrices w = allocate(n_, 1);
    load(a, a.strides.transposed(), true);
    int size = 0;
    if (uses_jacobi()) {
      Cusolver::Jacobi options = bench_.handles().eigh_options;
      check_solver(api_.syevj_batched_size(solver_, job, kLower, n_, a.first, n_, w.first, &size,
                                           options, count_));
      check_solver(api_.syevj_batched(solver_, job, kLower, n_, a.first, n_, w.first,
                                      elements(size), size, status_, options, count_));
    } else {
      check_solver(api_.syevd_size(solver_, job, kLower, n_, a.first, n_, w.first, &size));
      void* const work = elements(size);
      for (int i = 0; i < count_; ++i) {
        check_solver(api_.syevd(solver_, job, kLower, n_, a[i], n_, w[i], work, size, status_ + i));
      }
    }
    store_values(w);
    if (job == 1) store(1, a.first, a.strides);
  }

  /// cuSOLVER takes no wide matrix, so it is given the transpose of one.
  void svd() {
    const bool is_wide = m_ < n_;
    const int longer = std::max(m_, n_);
    const bool has_vectors = call_.results.size() > 1;
    const bool is_full = has_vectors && call_.results[is_wide ? 2 : 1].size() > a_.size() * count_;
    const Matrices a = allocate(longer, k_);
    const Matrices s = allocate(k_, 1);
    load(a, is_wide ? a.strides.transposed() : a.strides, true);
    const int thin_columns = has_vectors ? k_ : 0;
    const Matrices u = allocate(longer, is_full || uses_jacobi() ? longer : thin_columns);
    const Matrices v = allocate(k_, k_);
    Strides v_strides = v.strides;
    int size = 0;
    if (uses_jacobi()) {
      Cusolver::Jacobi options = bench_.handles().svd_options;
      const int job = has_vectors ? 1 : 0;
      check_solver(api_.gesvdj_batched_size(solver_, job, longer, k_, a.first, longer, s.first,
                                            u.first, longer, v.first, k_, &size, options, count_));
      check_solver(api_.gesvdj_batched(solver_, job, longer, k_, a.first, longer, s.first, u.first,
                                       longer, v.first, k_, elements(size), size, status_, options,
                                       count_));
    } else {
      const signed char vector_job = is_full ? 'A' : 'S';
      const signed char job = has_vectors ? vector_job : static_cast<signed char>('N');
      check_solver(api_.gesvd_size(solver_, longer, k_, &size));
      void* const work = elements(size);
      for (int i = 0; i < count_; ++i) {
        check_solver(api_.gesvd(solver_, job, job, longer, k_, a[i], longer, s[i], u[i], longer,
                                v[i], k_, work, size, nullptr, status_ + i));
      }
      v_strides = v.strides.transposed();
    }
    store_values(s);
    if (!has_vectors) return;
    store(1, is_wide ? v.first : u.first, is_wide ? v_strides : u.strides);
    store(2, is_wide ? u.first : v.first, (is_wide ? u.strides : v_strides).transposed());
  }

 private:
  bool is_batched(int64_t side_per_matrix = kSidePerMatrix) const {
    return count_ > 1 && std::max(m_, n_) <= side_per_matrix * count_;
  }
  bool uses_jacobi() const { return count_ > 1 && std::max(m_, n_) <= kLongestJacobiSide; }

  void* elements(int64_t count) { return bench_.scratch(count * element_bytes_); }
  int* integers(int64_t count) { return static_cast<int*>(bench_.zeros(count * 4)); }

  Matrices allocate(int64_t rows, int64_t columns) {
    return {elements(count_ * rows * columns), {rows * columns, 1, rows}, element_bytes_};
  }

  void** addresses(const Matrices& matrices) {
    void* const list = bench_.scratch(a_.count * 8);
    bench_.launch("list_addresses", count_, matrices.first, matrices.strides.matrix, list);
    return static_cast<void**>(list);
  }

  /// Copies the operand to `target`. If `normalizes`, a power of two brings each matrix's largest
  /// element near 1, for the routines that square elements without guarding against overflow.
  void load(const Matrices& target, Strides strides, bool normalizes = false) {
    const Array& operand = call_.operands[0];
    largest_ = bench_.zeros(a_.count * 8);
    status_ = integers(count_);
    bench_.launch("find_largest", operand.size(), operand.data(), a_.size(), largest_);
    bench_.launch("load", operand.size(), operand.data(), a_.rows, a_.columns, target.first,
                  strides, largest_, normalizes);
  }

  /// Sets a result, with NaN for the matrices that failed. `rescales` undoes `load`'s `normalizes`.
  void store(std::size_t position, void* source, Strides strides, Part part = Part::Whole,
             bool rescales = false) {
    const Array& result = call_.results[position];
    const int64_t columns = result.shape().back();
    bench_.launch("store", result.size(), result.data(), result.size() / count_ / columns, columns,
                  source, strides, largest_, status_, static_cast<int>(part), rescales);
  }

  void store_values(const Matrices& values) {
    store(0, values.first, values.strides.transposed(), Part::Whole, true);
  }

  const CudaCall& call_;
  Workbench bench_;
  const Cusolver& api_;
  Cusolver::Handle solver_;
  Cusolver::Blas blas_;
  Extents a_;
  int m_;
  int n_;
  int k_;
  int count_;
  int64_t element_bytes_;
  /// For each matrix, the bits of its largest magnitude as a double, and its routine's status.
  void* largest_ = nullptr;
  int* status_ = nullptr;
};

}  // namespace

void run_on_cuda(Routine routine, const CudaCall& call) {
  Kernels kernels(call);
  switch (routine) {
    case Routine::Lu: return kernels.lu();
    case Routine::Triangular: return kernels.solve_triangular();
    case Routine::Cholesky: return kernels.cholesky();
    case Routine::Qr: return kernels.qr();
    case Routine::Eigh: return kernels.eigh();
    case Routine::Svd: return kernels.svd();
  }
}

}  // namespace adjoin::linalg
