#include "linalg/lapack.hpp"

#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "adjoin/linalg.hpp"
#include "base/fail.hpp"
#include "base/fork.hpp"
#include "base/library.hpp"

namespace adjoin::linalg {
namespace {

/// Guarded by the `fork_safe_mutex` of Lapack.
std::string& preferred_path() {
  static std::string path;
  return path;
}

std::vector<std::string> candidates() {
  const char* const chosen = std::getenv("ADJOIN_LAPACK");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  std::vector<std::string> files =
      paths_in_python_packages("scipy_openblas32/lib/libscipy_openblas*.so");
  files.insert(files.end(), {"libopenblas.so.0", "liblapack.so.3"});
  const std::scoped_lock lock(fork_safe_mutex<Lapack>());
  if (!preferred_path().empty()) files.insert(files.begin(), preferred_path());
  return files;
}

Library open_library() {
  std::string failure;
  for (const std::string& file : candidates()) {
    if (std::optional<Library> library = Library::open(file, &failure)) return *library;
  }
  fail<UnsupportedError>(
      "linalg: cannot open LAPACK ({}); install the Python package scipy-openblas32 or the "
      "system's OpenBLAS, or set ADJOIN_LAPACK to the path of a LAPACK library",
      failure);
}

Lapack bind_routines(const Library& library, std::string_view prefix, char precision) {
  const auto find = [&](std::string_view name) {
    const std::string symbol = fmt::format("{}{}{}_", prefix, precision, name);
    if (void* const address = library.find(symbol.c_str())) return Subroutine{address};
    fail<UnsupportedError>("linalg: expected LAPACK with 32-bit integers in {}, but it has no {}",
                           library.file(), symbol);
  };
  return {.gemm = find("gemm"),
          .syrk = find("syrk"),
          .trsm = find("trsm"),
          .trsv = find("trsv"),
          .getrf = find("getrf"),
          .laswp = find("laswp"),
          .potrf = find("potrf"),
          .geqrf = find("geqrf"),
          .orgqr = find("orgqr"),
          .syevd = find("syevd"),
          .gesdd = find("gesdd"),
          .gesvd = find("gesvd")};
}

/// The leases that are alive.
struct Leases {
  /// Passed through to take a lease, and held by `fork`.
  std::mutex gate;
  std::mutex mutex;
  int count = 0;
  int former_threads = 1;
};

constinit Leases leases;

void close_gate_and_wait() {
  leases.gate.lock();
  while (true) {
    if (const std::scoped_lock lock(leases.mutex); leases.count == 0) return;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void open_gate() { leases.gate.unlock(); }

}  // namespace

struct LapackLease::Opened {
  explicit Opened(const Library& library) {
    // SciPy's build prefixes its symbols, so that it can share a process with any other.
    const std::string prefix = library.find("scipy_dgetrf_") != nullptr ? "scipy_" : "";
    singles = bind_routines(library, prefix, 's');
    doubles = bind_routines(library, prefix, 'd');
    const std::string getter = prefix + "openblas_get_num_threads";
    if (library.find(getter.c_str()) != nullptr) {
      library.bind(get_threads, getter.c_str());
      library.bind(set_threads, (prefix + "openblas_set_num_threads").c_str());
    }
    pthread_atfork(close_gate_and_wait, open_gate, open_gate);
  }

  Lapack singles;
  Lapack doubles;
  int (*get_threads)() = [] { return 1; };
  void (*set_threads)(int) = nullptr;
};

const LapackLease::Opened& LapackLease::open() {
  const ForkDelay delay;
  static const Opened opened(open_library());
  return opened;
}

LapackLease::LapackLease() : opened_(open()) {
  const std::scoped_lock gate(leases.gate);
  const std::scoped_lock lock(leases.mutex);
  if (leases.count++ > 0) return;
  leases.former_threads = opened_.get_threads();
  if (leases.former_threads > 1) opened_.set_threads(1);
}

LapackLease::~LapackLease() {
  const std::scoped_lock lock(leases.mutex);
  if (--leases.count == 0 && leases.former_threads > 1) opened_.set_threads(leases.former_threads);
}

const Lapack& LapackLease::routines(DType dtype) const {
  return dtype == DType::F32 ? opened_.singles : opened_.doubles;
}

void prefer_lapack(std::string path) {
  const std::scoped_lock lock(fork_safe_mutex<Lapack>());
  preferred_path() = std::move(path);
}

}  // namespace adjoin::linalg
