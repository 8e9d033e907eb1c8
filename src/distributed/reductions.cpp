#include "distributed/reductions.hpp"

#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"
#include "base/integers.hpp"

namespace adjoin::distributed {

Value reduce_everywhere(const Value& x, Reduction reduction, const Origin& origin) {
  const bool adds = reduction == Reduction::Sum || reduction == Reduction::Mean;
  if (adds && is_complex(x.dtype())) {
    const Value pair = reduce_everywhere(stack({real(x), imag(x)}), reduction, origin);
    return make_complex(pair[0], pair[1]);
  }
  if (adds && is_float(x.dtype()) && !is_half(x.dtype())) {
    const Value total = all_reduce_step(x, origin);
    return reduction == Reduction::Mean ? total / size() : total;
  }
  const std::int64_t share = divide_up(x.size(), size());
  const Value padded = pad(reshape(x, {x.size()}), {{0, (size() * share) - x.size()}}, false);
  const Value own = reduce_own_part(reshape(padded, {size(), share}), reduction, origin);
  const Value all = reshape(all_gather_step(own, origin), {padded.size()});
  return reshape(all[Slice{0, x.size()}], x.shape());
}

Value reduce_own_part(const Value& x, Reduction reduction, const Origin& origin) {
  const Value parts = all_to_all_step(x, origin);
  const ReduceOptions over_ranks{Axes{0}};
  if (reduction == Reduction::Sum) return astype(sum(parts, over_ranks), x.dtype());
  if (reduction == Reduction::Mean) return mean(parts, over_ranks);
  return reduction == Reduction::Max ? max(parts, over_ranks) : min(parts, over_ranks);
}

}  // namespace adjoin::distributed
