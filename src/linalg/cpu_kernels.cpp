// The routines on LAPACK, whose matrices are column-major. The session's threads share out the
// matrices of a batch, and the blocks of a large LU, Cholesky or triangular solve. Blocks depend on
// the shape alone, and so do the results' bits.
#include <cmath>
#include <limits>
#include <memory>
#include <new>
#include <numeric>

#include "base/integers.hpp"
#include "linalg/kernels.hpp"
#include "linalg/lapack.hpp"

namespace adjoin::linalg {
namespace {

/// The columns in a block.
constexpr int64_t kBlock = 128;

/// Elements that are not yet set. Their alignment is fixed, as a BLAS's order of sums may follow
/// it.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t size) : data_(new(kAlignment) T[size]) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { ::operator delete[](data_, kAlignment); }

  T* get() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{64};

  T* data_;
};

/// Sets `target`, [columns, rows], to the transpose of `source`, whose rows are `stride` apart.
template <class T>
void transpose(const T* source, int64_t rows, int64_t columns, int64_t stride, T* target) {
  constexpr int64_t kStrip = 8;
  for (int64_t first = 0; first < rows; first += kStrip) {
    const int64_t last = std::min(first + kStrip, rows);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = first; i < last; ++i) target[(j * rows) + i] = source[(i * stride) + j];
    }
  }
}

template <class T>
void clear_below_diagonal(T* matrix, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) std::fill_n(matrix + (i * columns), std::min(i, columns), 0);
}

template <class T>
class Kernels {
 public:
  Kernels(const CpuCall& call, const Lapack& lapack)
      : call_(call), lapack_(lapack), a_(call.operands[0]) {}

  void run(Routine routine) const {
    if (routine == Routine::Triangular) return solve_triangular();
    call_.parallel_for(a_.count, [&](int64_t begin, int64_t end) {
      if (routine == Routine::Lu) lu(begin, end);
      if (routine == Routine::Cholesky) cholesky(begin, end);
      if (routine == Routine::Qr) qr(begin, end);
      if (routine == Routine::Eigh) eigh(begin, end);
      if (routine == Routine::Svd) svd(begin, end);
    });
  }

 private:
  static constexpr T kOne = 1;

  const T* operand(int64_t index) const { return item_of<T>(call_.operands[0], index, a_.size()); }
  int64_t size_of(std::size_t position) const { return call_.results[position].size() / a_.count; }

  template <class Item = T>
  Item* result(std::size_t position, int64_t index) const {
    return item_of<Item>(call_.results[position], index, size_of(position));
  }

  /// Calls `factorize` for each finite matrix. It says whether it has set the results.
  template <class Factorize>
  void for_each(int64_t begin, int64_t end, const Factorize& factorize) const {
    for (int64_t index = begin; index < end; ++index) {
      const auto is_finite = [](T x) { return std::isfinite(x); };
      if (std::all_of(operand(index), operand(index) + a_.size(), is_finite) && factorize(index)) {
        continue;
      }
      for (std::size_t i = 0; i < call_.results.size(); ++i) {
        if (call_.results[i].dtype() != dtype_of<T>()) continue;
        std::fill_n(result(i, index), size_of(i), std::numeric_limits<T>::quiet_NaN());
      }
    }
  }

  /// Calls `body(first, width)` for each block of the columns in [begin, end).
  void for_blocks(int64_t begin, int64_t end, const CpuCall::Body& body) const {
    call_.parallel_for(divide_up(end - begin, kBlock), [&](int64_t first, int64_t last) {
      for (int64_t at = begin + (first * kBlock); at < begin + (last * kBlock); at += kBlock) {
        body(at, std::min(kBlock, end - at));
      }
    });
  }

  /// What `routine(work, size)` asks for when the size is -1. It answers in a float, which older
  /// libraries round down.
  template <class Call>
  static int64_t workspace_of(const Call& routine) {
    T size = 0;
    routine(&size, -1);
    const double rounded_up = std::nextafter(size, std::numeric_limits<T>::max()) + 1.0;
    return static_cast<int64_t>(std::min<double>(rounded_up, std::numeric_limits<int>::max()));
  }

  /// Row-major op(A) X = B is column-major Xᵀ op(Aᵀ) = Bᵀ, so nothing is transposed.
  void solve_triangular() const {
    const Extents b(call_.operands[1]);
    const char triangle = call_.attributes.integer("is_lower") != 0 ? 'U' : 'L';
    const bool is_transposed = call_.attributes.integer("is_transposed") != 0;
    const char diagonal = call_.attributes.integer("has_unit_diagonal") != 0 ? 'U' : 'N';
    const int64_t n = b.rows;
    call_.parallel_for(b.count, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        T* const x = item_of<T>(call_.results[0], index, b.size());
        std::copy_n(item_of<T>(call_.operands[1], index, b.size()), b.size(), x);
        const auto solve = [&](int64_t first, int64_t width) {
          lapack_.trsm('R', triangle, is_transposed ? 'T' : 'N', diagonal, width, n, kOne,
                       operand(index), n, x + first, b.columns);
        };
        if (b.columns == 1) {
          lapack_.trsv(triangle, is_transposed ? 'N' : 'T', diagonal, n, operand(index), n, x, 1);
        } else if (b.columns <= kBlock) {
          solve(0, b.columns);
        } else {
          for_blocks(0, b.columns, solve);
        }
      }
    });
  }

  /// As `getrf`: factorises a panel, and then updates the blocks to its right.
  void lu_in_place(T* a, int* pivots) const {
    const int64_t m = a_.rows;
    const int64_t k = a_.shorter();
    const auto at = [&](int64_t row, int64_t column) { return a + row + (column * m); };
    int status = 0;
    if (k <= 2 * kBlock) return lapack_.getrf(m, a_.columns, a, m, pivots, &status);
    for (int64_t j = 0; j < k; j += kBlock) {
      const int64_t next = std::min(j + kBlock, k);
      lapack_.getrf(m - j, next - j, at(j, j), m, pivots + j, &status);
      for (int64_t i = j; i < next; ++i) pivots[i] += static_cast<int>(j);
      for_blocks(next, a_.columns, [&](int64_t first, int64_t width) {
        lapack_.laswp(width, at(0, first), m, j + 1, next, pivots, 1);
        lapack_.trsm('L', 'L', 'N', 'U', next - j, width, kOne, at(j, j), m, at(j, first), m);
        lapack_.gemm('N', 'N', m - next, width, next - j, -kOne, at(next, j), m, at(j, first), m,
                     kOne, at(next, first), m);
      });
    }
    for_blocks(0, round_down(k - 1, kBlock), [&](int64_t first, int64_t width) {
      lapack_.laswp(width, at(0, first), m, first + width + 1, k, pivots, 1);
    });
  }

  void lu(int64_t begin, int64_t end) const {
    const int64_t m = a_.rows;
    const Scratch<T> a(a_.size());
    const Scratch<int> pivots(a_.shorter());
    for (int64_t index = begin; index < end; ++index) {
      int* const rows = result<int>(1, index);
      std::iota(rows, rows + m, 0);
      int sign = 1;
      for_each(index, index + 1, [&](int64_t /*index*/) {
        transpose(operand(index), m, a_.columns, a_.columns, a.get());
        lu_in_place(a.get(), pivots.get());
        transpose(a.get(), a_.columns, m, m, result(0, index));
        for (int64_t i = 0; i < a_.shorter(); ++i) {
          const int64_t other = pivots.get()[i] - 1;
          if (other <= i || other >= m) continue;
          std::swap(rows[i], rows[other]);
          sign = -sign;
        }
        return true;
      });
      int* const places = result<int>(2, index);
      for (int i = 0; i < m; ++i) places[rows[i]] = i;
      *result<int>(3, index) = sign;
    }
  }

  /// As `potrf` for the column-major upper triangle, which is the row-major lower one.
  bool cholesky_in_place(T* a) const {
    const int64_t n = a_.rows;
    const auto at = [&](int64_t row, int64_t column) { return a + row + (column * n); };
    const int64_t step = n <= 2 * kBlock ? n : kBlock;
    for (int64_t j = 0;; j += step) {
      const int64_t next = std::min(j + step, n);
      int status = 0;
      lapack_.potrf('U', next - j, at(j, j), n, &status);
      if (status != 0 || next == n) return status == 0;
      for_blocks(next, n, [&](int64_t first, int64_t width) {
        lapack_.trsm('L', 'U', 'T', 'N', step, width, kOne, at(j, j), n, at(j, first), n);
      });
      for_blocks(next, n, [&](int64_t first, int64_t width) {
        lapack_.gemm('T', 'N', first - next, width, step, -kOne, at(j, next), n, at(j, first), n,
                     kOne, at(next, first), n);
        lapack_.syrk('U', 'T', width, step, -kOne, at(j, first), n, kOne, at(first, first), n);
      });
    }
  }

  void cholesky(int64_t begin, int64_t end) const {
    const int64_t n = a_.rows;
    const Scratch<T> a(a_.size());
    for_each(begin, end, [&](int64_t index) {
      std::copy_n(operand(index), a_.size(), a.get());
      if (!cholesky_in_place(a.get())) return false;
      T* const l = result(0, index);
      for (int64_t i = 0; i < n; ++i) {
        std::fill_n(std::copy_n(a.get() + (i * n), i + 1, l + (i * n)), n - i - 1, 0);
      }
      return true;
    });
  }

  void qr(int64_t begin, int64_t end) const {
    const int64_t m = a_.rows;
    const int64_t n = a_.columns;
    const int64_t k = a_.shorter();
    const int64_t q_columns = call_.results[1].shape().back();
    const Scratch<T> a(m * std::max(n, q_columns));
    const Scratch<T> scales(k);
    int status = 0;
    const auto reflect = [&](T* work, int64_t size) {
      lapack_.geqrf(m, n, a.get(), m, scales.get(), work, size, &status);
    };
    const auto form_q = [&](T* work, int64_t size) {
      lapack_.orgqr(m, q_columns, k, a.get(), m, scales.get(), work, size, &status);
    };
    const int64_t size = std::max(workspace_of(reflect), workspace_of(form_q));
    const Scratch<T> work(size);
    for_each(begin, end, [&](int64_t index) {
      transpose(operand(index), m, n, n, a.get());
      reflect(work.get(), size);
      transpose(a.get(), n, k, m, result(0, index));
      clear_below_diagonal(result(0, index), k, n);
      form_q(work.get(), size);
      transpose(a.get(), q_columns, m, m, result(1, index));
      return status == 0;
    });
  }

  void eigh(int64_t begin, int64_t end) const {
    const int64_t n = a_.rows;
    const bool has_vectors = call_.results.size() > 1;
    const Scratch<T> a(a_.size());
    const Scratch<T> values(n);
    const int64_t integer_count = 3 + (5 * n);
    const Scratch<int> integers(integer_count);
    int status = 0;
    const auto decompose = [&](T* work, int64_t size) {
      lapack_.syevd(has_vectors ? 'V' : 'N', 'L', n, a.get(), n, values.get(), work, size,
                    integers.get(), integer_count, &status);
    };
    const int64_t size = workspace_of(decompose);
    const Scratch<T> work(size);
    for_each(begin, end, [&](int64_t index) {
      std::copy_n(operand(index), a_.size(), a.get());
      decompose(work.get(), size);
      std::copy_n(values.get(), n, result(0, index));
      if (has_vectors) transpose(a.get(), n, n, n, result(1, index));
      return status == 0;
    });
  }

  void svd(int64_t begin, int64_t end) const {
    const int64_t m = a_.rows;
    const int64_t n = a_.columns;
    const int64_t k = a_.shorter();
    const bool has_vectors = call_.results.size() > 1;
    const int64_t u_columns = has_vectors ? Extents(call_.results[1]).columns : 1;
    const int64_t v_columns = has_vectors ? Extents(call_.results[2]).rows : 1;
    const char vector_job = u_columns == k && v_columns == k ? 'S' : 'A';
    const char job = has_vectors ? vector_job : 'N';
    const Scratch<T> a(a_.size());
    const Scratch<T> values(k);
    const Scratch<T> u(m * u_columns);
    const Scratch<T> vt(v_columns * n);
    const Scratch<int> integers(8 * k);
    int status = 0;
    const auto divide_and_conquer = [&](T* work, int64_t size) {
      lapack_.gesdd(job, m, n, a.get(), m, values.get(), u.get(), m, vt.get(), v_columns, work,
                    size, integers.get(), &status);
    };
    // Slower, but converges on the rare matrices where the other does not.
    const auto iterate = [&](T* work, int64_t size) {
      lapack_.gesvd(job, job, m, n, a.get(), m, values.get(), u.get(), m, vt.get(), v_columns, work,
                    size, &status);
    };
    const int64_t size = std::max(workspace_of(divide_and_conquer), workspace_of(iterate));
    const Scratch<T> work(size);
    for_each(begin, end, [&](int64_t index) {
      const auto succeeds = [&](const auto& method) {
        transpose(operand(index), m, n, n, a.get());
        method(work.get(), size);
        return status == 0;
      };
      if (!succeeds(divide_and_conquer) && !succeeds(iterate)) return false;
      std::copy_n(values.get(), k, result(0, index));
      if (has_vectors) {
        transpose(u.get(), u_columns, m, m, result(1, index));
        transpose(vt.get(), n, v_columns, v_columns, result(2, index));
      }
      return true;
    });
  }

  const CpuCall& call_;
  const Lapack& lapack_;
  Extents a_;
};

}  // namespace

void run_on_cpu(Routine routine, const CpuCall& call) {
  const LapackLease lease;
  const DType dtype = call.operands[0].dtype();
  if (dtype == DType::F32) {
    Kernels<float>(call, lease.routines(dtype)).run(routine);
  } else {
    Kernels<double>(call, lease.routines(dtype)).run(routine);
  }
}

}  // namespace adjoin::linalg
