#include "distributed/reductions.hpp"

#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"
#include "base/integers.hpp"

namespace adjoin::distributed {
namespace {

using std::int64_t;
using Values = std::vector<Value>;

Values reduce_complex(const Values& bucket, Reduction reduction, const Origin& origin) {
  Values parts;
  for (const Value& z : bucket) parts.insert(parts.end(), {real(z), imag(z)});
  parts = reduce_everywhere(parts, reduction, origin);
  Values results;
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    results.push_back(make_complex(parts[i], parts[i + 1]));
  }
  return results;
}

/// Lays the bucket out end to end, and gives each rank an equal share to reduce.
Values reduce_in_shares(const Values& bucket, Reduction reduction, const Origin& origin) {
  Values flat;
  int64_t count = 0;
  for (const Value& x : bucket) {
    flat.push_back(reshape(x, {x.size()}));
    count += x.size();
  }
  const int64_t share = divide_up(count, size());
  if (const int64_t spare = (size() * share) - count; spare > 0) {
    flat.push_back(full(flat.front().graph(), {spare}, false, flat.front().dtype()));
  }
  const Value own = reduce_own_part(reshape(concat(flat), {size(), share}), reduction, origin);
  const Value all = reshape(all_gather_step(own, origin), {size() * share});

  Values results;
  int64_t start = 0;
  for (const Value& x : bucket) {
    results.push_back(reshape(all[Slice{start, start + x.size()}], x.shape()));
    start += x.size();
  }
  return results;
}

}  // namespace

Values reduce_everywhere(const Values& bucket, Reduction reduction, const Origin& origin) {
  const DType dtype = bucket.front().dtype();
  if (is_complex(dtype)) return reduce_complex(bucket, reduction, origin);
  const bool adds = reduction == Reduction::Sum || reduction == Reduction::Mean;
  if (!adds || !is_float(dtype) || is_half(dtype)) {
    return reduce_in_shares(bucket, reduction, origin);
  }
  Values results = all_reduce_step(bucket, origin);
  if (reduction == Reduction::Mean) {
    for (Value& total : results) total = total / size();
  }
  return results;
}

Value reduce_own_part(const Value& x, Reduction reduction, const Origin& origin) {
  const Value parts = all_to_all_step(x, origin);
  const ReduceOptions over_ranks{Axes{0}};
  if (reduction == Reduction::Sum) return astype(sum(parts, over_ranks), x.dtype());
  if (reduction == Reduction::Mean) return mean(parts, over_ranks);
  return reduction == Reduction::Max ? max(parts, over_ranks) : min(parts, over_ranks);
}

}  // namespace adjoin::distributed
