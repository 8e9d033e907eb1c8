#include "compiler/passes/plan_memory.hpp"

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "base/fail.hpp"

namespace adjoin::compiler {
namespace {

/// A best-fit allocator of offsets, which grows at its end when no gap is large enough.
class Arena {
 public:
  int64_t peak() const { return peak_; }

  bool has_room(int64_t bytes, int64_t limit) const {
    return bytes <= limit - end_ || (!by_size_.empty() && by_size_.rbegin()->first >= bytes);
  }

  int64_t take(int64_t bytes) {
    const auto gap = by_size_.lower_bound({bytes, 0});
    if (gap == by_size_.end()) {
      peak_ = std::max(peak_, end_ + bytes);
      return std::exchange(end_, end_ + bytes);
    }
    const auto [size, offset] = *gap;
    remove_gap(offset, size);
    if (size > bytes) add_gap(offset + bytes, size - bytes);
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
      bytes += next->second;
      remove_gap(next->first, next->second);
    }
    if (const auto after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
      if (const auto [start, size] = *std::prev(after); start + size == offset) {
        remove_gap(start, size);
        offset = start;
        bytes += size;
      }
    }
    if (offset + bytes == end_) {
      end_ = offset;
    } else {
      add_gap(offset, bytes);
    }
  }

 private:
  void add_gap(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  void remove_gap(int64_t offset, int64_t bytes) {
    by_offset_.erase(offset);
    by_size_.erase({bytes, offset});
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
  int64_t peak_ = 0;
};

/// A part of the arena that is one allocation on a device whose buffers are too small for it all.
struct Piece {
  bool is_spare = false;
  Arena arena = {};
  int64_t start = 0;
};

}  // namespace

ArenaLayout plan_memory(const StepList& list, const std::vector<bool>& is_spare,
                        int64_t piece_bytes, const std::map<int, int>& donors) {
  std::vector<int> uses_left(list.storages.size());
  for (const Step& step : list.steps) {
    for (const int storage : step.storages) ++uses_left[storage];
  }

  std::deque<Piece> pieces;
  const auto piece_for = [&](int64_t bytes, bool is_for_spare) {
    for (Piece& piece : pieces) {
      if (piece.is_spare == is_for_spare && piece.arena.has_room(bytes, piece_bytes)) return &piece;
    }
    return &pieces.emplace_back(Piece{is_for_spare});
  };
  ArenaLayout layout{std::vector<int64_t>(list.storages.size())};
  // Of all the temporaries, so that no offset or sum of sizes can overflow.
  constexpr int64_t kMostBytes = int64_t{1} << 62;
  int64_t total = 0;
  std::vector<Piece*> homes(list.storages.size());
  std::vector<int64_t> sizes(list.storages.size());
  const auto inherit = [&](int heir) {
    const auto found = donors.find(heir);
    if (found == donors.end()) return false;
    const int donor = found->second;
    if (uses_left[donor] > 1 || sizes[donor] == 0) return false;
    if (!is_spare.empty() && is_spare[donor] != is_spare[heir]) return false;
    sizes[heir] = std::exchange(sizes[donor], 0);
    homes[heir] = homes[donor];
    layout.offsets[heir] = layout.offsets[donor];
    return true;
  };
  for (const Step& step : list.steps) {
    for (const int storage : step.storages) {
      if (list.storages[storage].kind != Storage::Kind::Temporary || sizes[storage] > 0) continue;
      if (inherit(storage)) continue;
      sizes[storage] = round_up(size_bytes(list.storages[storage].type), exec::kArenaAlignment);
      total = saturated_sum(total, sizes[storage]);
      if (total > kMostBytes) fail<MemoryError>("compile: the temporaries need over 2^62 bytes");
      homes[storage] = piece_for(sizes[storage], !is_spare.empty() && is_spare[storage]);
      layout.offsets[storage] = homes[storage]->arena.take(sizes[storage]);
    }
    for (const int storage : step.storages) {
      if (--uses_left[storage] == 0 && sizes[storage] > 0) {
        homes[storage]->arena.release(layout.offsets[storage], sizes[storage]);
      }
    }
  }

  for (const bool are_spare : {false, true}) {
    for (Piece& piece : pieces) {
      if (piece.is_spare != are_spare) continue;
      if (layout.bytes > 0) layout.cuts.push_back(layout.bytes);
      piece.start = std::exchange(layout.bytes, layout.bytes + piece.arena.peak());
      if (are_spare) layout.spare_bytes += piece.arena.peak();
    }
  }
  for (std::size_t storage = 0; storage < homes.size(); ++storage) {
    if (homes[storage] != nullptr) layout.offsets[storage] += homes[storage]->start;
  }
  return layout;
}

}  // namespace adjoin::compiler
