#include "ops/wide.hpp"

#include "base/elements.hpp"

namespace adjoin::ops {

template <class Wide>
std::vector<Wide> widen(const Array& array) {
  std::vector<Wide> elements(array.size());
  dispatch(array.dtype(), [&]<class T>(T) {
    const auto* source = static_cast<const T*>(array.data());
    for (Wide& element : elements) element = convert_element<Wide>(*source++);
  });
  return elements;
}

template <class Wide>
void narrow(const std::vector<Wide>& elements, Array& target) {
  ensure(elements.size() == target.size(), "an operation computes each element of its result");
  dispatch(target.dtype(), [&]<class T>(T) {
    auto* next = static_cast<T*>(target.data());
    for (const Wide element : elements) *next++ = convert_element<T>(element);
  });
}

template std::vector<double> widen(const Array&);
template std::vector<std::int64_t> widen(const Array&);
template std::vector<std::uint64_t> widen(const Array&);
template void narrow(const std::vector<double>&, Array&);
template void narrow(const std::vector<std::int64_t>&, Array&);
template void narrow(const std::vector<std::uint64_t>&, Array&);

}  // namespace adjoin::ops
