// Random numbers as pure functions of a key, a u32[2]. The generator is Threefry-2x32 applied to
// each element's position, so the bits are the same on every device. A key gives the same numbers
// whenever it is used: `split` it, or `fold_in` a step's number, to get new ones.
#pragma once

#include <cstdint>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/ops.hpp"

namespace adjoin::random {

/// A key on the host, to pass as an input or to make a constant of.
ADJOIN_API Array key(std::uint64_t seed);
/// `seed` is an integer scalar.
ADJOIN_API Value key(const Value& seed);

/// `count` new keys, as u32[count, 2].
ADJOIN_API Value split(const Value& key, std::int64_t count = 2);
/// A new key for each value of the integer scalar `data`. It is row `data` of `split`.
ADJOIN_API Value fold_in(const Value& key, const Operand& data);

/// `dtype` is an unsigned integer.
ADJOIN_API Value bits(const Value& key, const Shape& shape, DType dtype = DType::U32);

// Bounds and probabilities broadcast to `shape`.

/// From `low` up to `high`. Between 0 and 1, it is never 1.
ADJOIN_API Value uniform(const Value& key, const Shape& shape, DType dtype = DType::F32,
                         const Operand& low = 0, const Operand& high = 1);
/// With a mean of 0 and a variance of 1.
ADJOIN_API Value normal(const Value& key, const Shape& shape, DType dtype = DType::F32);
/// True with the given probability.
ADJOIN_API Value bernoulli(const Value& key, const Operand& probability, const Shape& shape);
/// From `low` to `high` - 1, or `low` if there is no such integer. Both must fit an i64.
ADJOIN_API Value randint(const Value& key, const Shape& shape, const Operand& low,
                         const Operand& high, DType dtype = DType::I64);
/// For each row along `axis`, an i64 position drawn with the probabilities softmax(logits).
ADJOIN_API Value categorical(const Value& key, const Value& logits, std::int64_t axis = -1);
/// `x`, shuffled along `axis`.
ADJOIN_API Value permutation(const Value& key, const Value& x, std::int64_t axis = 0);

}  // namespace adjoin::random
