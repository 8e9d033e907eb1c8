#include "distributed/mpi_transport.hpp"

#include <algorithm>
#include <cstring>

namespace adjoin::distributed {
namespace {

using std::int64_t;

/// The most that one call of MPI moves. It counts in ints, and so do its own offsets.
constexpr int64_t kMostBytes = 8 << 20;
/// How much of a sum a rank adds up at a time, so that the terms stay in its cache.
constexpr int64_t kShareBytes = 128 << 10;
/// Up to so many bytes from all ranks together, each rank adds them all, which saves a message.
constexpr int64_t kSmallSumBytes = 16 << 10;

/// Leaves in the first of `rows` rows their sum.
template <class T>
void add_rows(T* first, int64_t rows, int64_t length) {
  for (int64_t gap = 1; gap < rows; gap *= 2) {
    for (int64_t row = 0; row + gap < rows; row += 2 * gap) {
      T* const sums = first + (row * length);
      const T* const terms = sums + (gap * length);
      for (int64_t i = 0; i < length; ++i) sums[i] += terms[i];
    }
  }
}

int next_piece(int64_t done, int64_t bytes) {
  return static_cast<int>(std::min(bytes - done, kMostBytes));
}

}  // namespace

template <class T>
void MpiTransport::add_up(const T* in, T* out, int64_t count) {
  constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
  const auto rows_of = [&](int64_t length) {
    scratch_.resize(std::max<std::size_t>(scratch_.size(), size_ * length * kWidth));
    return reinterpret_cast<T*>(scratch_.data());
  };
  while (count >= size_ && size_ * count * kWidth > kSmallSumBytes) {
    const int64_t share = std::min(count / size_, kShareBytes / kWidth);
    T* const rows = rows_of(share);
    all_to_all(in, rows, share * kWidth);
    add_rows(rows, size_, share);
    all_gather(rows, out, share * kWidth);
    in += size_ * share;
    out += size_ * share;
    count -= size_ * share;
  }
  if (count == 0) return;
  T* const rows = rows_of(count);
  all_gather(in, rows, count * kWidth);
  add_rows(rows, size_, count);
  std::copy_n(rows, count, out);
}

void MpiTransport::all_reduce(const void* in, void* out, int64_t count, DType dtype) {
  if (dtype == DType::F32) {
    add_up(static_cast<const float*>(in), static_cast<float*>(out), count);
  } else {
    add_up(static_cast<const double*>(in), static_cast<double*>(out), count);
  }
}

void MpiTransport::all_gather(const void* in, void* out, int64_t part_bytes) {
  if (size_ * part_bytes <= kMostBytes) {
    mpi_.all_gather(in, out, static_cast<int>(part_bytes));
  } else {
    trade_in_pairs(in, 0, out, part_bytes);
  }
}

void MpiTransport::all_to_all(const void* in, void* out, int64_t part_bytes) {
  if (size_ * part_bytes <= kMostBytes) {
    mpi_.all_to_all(in, out, static_cast<int>(part_bytes));
  } else {
    trade_in_pairs(in, part_bytes, out, part_bytes);
  }
}

void MpiTransport::broadcast(const void* in, void* out, int64_t bytes, int root) {
  if (rank_ == root) std::memcpy(out, in, bytes);
  for (int64_t done = 0; done < bytes; done += kMostBytes) {
    mpi_.broadcast(static_cast<std::byte*>(out) + done, next_piece(done, bytes), root);
  }
}

void MpiTransport::trade_in_pairs(const void* in, int64_t in_stride, void* out,
                                  int64_t part_bytes) {
  for (int distance = 0; distance < size_; ++distance) {
    const int receiver = (rank_ + distance) % size_;
    const int sender = (rank_ + size_ - distance) % size_;
    const std::byte* const sent = static_cast<const std::byte*>(in) + (receiver * in_stride);
    std::byte* const received = static_cast<std::byte*>(out) + (sender * part_bytes);
    for (int64_t done = 0; done < part_bytes; done += kMostBytes) {
      mpi_.send_and_receive(sent + done, receiver, received + done, sender,
                            next_piece(done, part_bytes));
    }
  }
}

}  // namespace adjoin::distributed
