// Python's side of donation: the `adjoin.Array` objects that a call takes the elements from.
#pragma once

#include <vector>

#include "binding.hpp"

namespace adjoin::python {

/// Lives under the GIL, for the length of one run.
class Donors {
 public:
  Donors() = default;
  Donors(const Donors&) = delete;
  Donors& operator=(const Donors&) = delete;

  /// Unless the run was completed, gives back the elements that it did not overwrite.
  ~Donors() {
    for (const auto& [storage, input] : donors_) {
      if (!input->is_donated()) storage->array = *input;
    }
  }

  /// Leaves `object` donated, so that `input`, which is a handle to its elements, may be the only
  /// one. Both must outlive this. Other libraries' tensors are left as they are.
  void add(nb::handle object, const Array& input) {
    auto* const storage = const_cast<Storage*>(as_storage(object));
    if (storage == nullptr || storage->array.is_donated()) return;
    donors_.push_back({storage, &input});
    storage->array.donate();
  }

  void complete() { donors_.clear(); }

 private:
  struct Donor {
    Storage* storage;
    const Array* input;
  };

  std::vector<Donor> donors_;
};

}  // namespace adjoin::python
