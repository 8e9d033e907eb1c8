// LAPACK and BLAS, opened at run time. Their integers have 32 bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "adjoin/dtype.hpp"

namespace adjoin::linalg {

/// A subroutine, called as Fortran calls it: every argument by address, and then the length of each
/// one that is text. Arguments are pointers, letters, integers and floats of the routine's type.
struct Subroutine {
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    constexpr std::size_t kLetters = (std::size_t{std::is_same_v<Arguments, char>} + ...);
    call(std::make_index_sequence<kLetters>(), narrowed(arguments)...);
  }

  void* address = nullptr;

 private:
  static int narrowed(std::int64_t integer) { return static_cast<int>(integer); }
  template <class Argument>
  static Argument narrowed(Argument argument) {
    return argument;
  }

  template <class Argument>
  static const void* address_of(const Argument& argument) {
    if constexpr (std::is_pointer_v<Argument>) {
      return argument;
    } else {
      return &argument;
    }
  }

  template <std::size_t... letters, class... Arguments>
  void call(std::index_sequence<letters...> /*letters*/, Arguments... arguments) const {
    using Function = void(decltype(address_of(arguments))..., decltype(letters)...);
    reinterpret_cast<Function*>(address)(address_of(arguments)..., (letters * 0) + 1 ...);
  }
};

/// The routines of one precision.
struct Lapack {
  Subroutine gemm, syrk, trsm, trsv;
  Subroutine getrf, laswp, potrf, geqrf, orgqr, syevd, gesdd, gesvd;
};

/// Leave to call the library, from any thread, for as long as this lives.
///
/// OpenBLAS's results depend on how many threads it has, so it is held to one, and gets its old
/// number back when the last lease ends. `fork` waits for that, lest a child inherit its locks.
class LapackLease {
 public:
  /// Opens the library on first use. Throws UnsupportedError if there is none.
  LapackLease();
  LapackLease(const LapackLease&) = delete;
  LapackLease& operator=(const LapackLease&) = delete;
  ~LapackLease();

  const Lapack& routines(DType dtype) const;

 private:
  struct Opened;

  static const Opened& open();

  const Opened& opened_;
};

}  // namespace adjoin::linalg
