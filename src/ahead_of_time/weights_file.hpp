// The file of weights: arrays end to end, each padded to kAlignment. Only its object describes it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "adjoin/array.hpp"

namespace adjoin::aot {

class WeightsFile {
 public:
  /// The array's offset. One that was added before is not stored again.
  std::int64_t add(const Array& array);

  std::int64_t size_bytes() const { return size_bytes_; }
  std::uint64_t checksum() const;
  void write(const std::string& path) const;

 private:
  std::vector<Array> arrays_;
  /// By address and size.
  std::map<std::pair<const void*, std::int64_t>, std::int64_t> offsets_;
  std::int64_t size_bytes_ = 0;
};

}  // namespace adjoin::aot
