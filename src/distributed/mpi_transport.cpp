#include "distributed/mpi_transport.hpp"

#include <algorithm>
#include <cstring>

namespace adjoin::distributed {
namespace {

using std::int64_t;

/// The most that one call of MPI moves. It counts in ints, and so do its own offsets.
constexpr int64_t kMostBytes = 8 << 20;
/// How much of a sum a rank adds up at a time, so that the terms stay in its cache.
constexpr int64_t kShareBytes = 512 << 10;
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

/// Walks the elements of several arrays, as if they lay end to end.
template <class T>
class Cursor {
 public:
  explicit Cursor(std::span<const Array> arrays) : arrays_(arrays) {}

  /// Steps over the next `count` elements and gives them, if they lie in one array.
  T* take_in_place(int64_t count) {
    return std::ssize(current()) >= count ? take_up_to(count).data() : nullptr;
  }

  void read(T* target, int64_t count) {
    for (int64_t done = 0; done < count;) {
      const std::span<T> run = take_up_to(count - done);
      std::copy(run.begin(), run.end(), target + done);
      done += std::ssize(run);
    }
  }

  void write(const T* source, int64_t count) {
    for (int64_t done = 0; done < count;) {
      const std::span<T> run = take_up_to(count - done);
      std::copy_n(source + done, run.size(), run.begin());
      done += std::ssize(run);
    }
  }

 private:
  std::span<T> current() {
    for (; rest_.empty(); arrays_ = arrays_.subspan(1)) {
      rest_ = std::span(static_cast<T*>(arrays_.front().data()), arrays_.front().size());
    }
    return rest_;
  }

  std::span<T> take_up_to(int64_t count) {
    const std::span<T> run = current().first(std::min<std::size_t>(count, current().size()));
    rest_ = rest_.subspan(run.size());
    return run;
  }

  std::span<const Array> arrays_;
  std::span<T> rest_;
};

int next_piece(int64_t done, int64_t bytes) {
  return static_cast<int>(std::min(bytes - done, kMostBytes));
}

}  // namespace

// In each round, every rank is sent one share of the terms, adds those up, and sends all the sums.
template <class T>
void MpiTransport::add_up(std::span<const Array> in, std::span<const Array> out) {
  constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
  int64_t count = 0;
  for (const Array& array : in) count += array.size();
  // For a round, or for all ranks' terms of what the rounds leave: little, or less than one each.
  const int64_t room = std::max({std::min(count, size_ * kShareBytes / kWidth),
                                 kSmallSumBytes / kWidth, int64_t{size_} * size_});
  scratch_.resize(std::max<std::size_t>(scratch_.size(), 2 * room * kWidth));
  T* const rows = reinterpret_cast<T*>(scratch_.data());
  T* const packed = rows + room;

  Cursor<T> terms(in);
  Cursor<T> sums(out);
  while (count >= size_ && size_ * count * kWidth > kSmallSumBytes) {
    const int64_t share = std::min(count / size_, kShareBytes / kWidth);
    const int64_t length = size_ * share;
    const T* const source = terms.take_in_place(length);
    if (source == nullptr) terms.read(packed, length);
    all_to_all(source != nullptr ? source : packed, rows, share * kWidth);
    add_rows(rows, size_, share);
    T* const target = sums.take_in_place(length);
    all_gather(rows, target != nullptr ? target : packed, share * kWidth);
    if (target == nullptr) sums.write(packed, length);
    count -= length;
  }
  if (count == 0) return;
  terms.read(packed, count);
  all_gather(packed, rows, count * kWidth);
  add_rows(rows, size_, count);
  sums.write(rows, count);
}

void MpiTransport::all_reduce(std::span<const Array> in, std::span<const Array> out) {
  if (in.front().dtype() == DType::F32) {
    add_up<float>(in, out);
  } else {
    add_up<double>(in, out);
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
