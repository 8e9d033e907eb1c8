// Graph values that stand for objects on the host whose size depends on data, such as sparse
// factors.
//
// Such a value is a tensor of handles, u64 [..., 2], which plans copy like any other. An object
// lives as long as the run that made it, and then as long as an output or a parameter that has its
// handle. A run may let go of its oldest objects, and a handle may have been copied elsewhere, so
// whoever uses one must be able to make the object again.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <set>

#include "adjoin/array.hpp"

namespace adjoin::exec {

class Runtime;

using Handle = std::array<std::uint64_t, 2>;

/// Immutable, and shared among threads.
class OpaqueObject {
 public:
  /// Objects with different contents should have different keys.
  explicit OpaqueObject(std::uint64_t key);
  OpaqueObject(const OpaqueObject&) = delete;
  OpaqueObject& operator=(const OpaqueObject&) = delete;
  virtual ~OpaqueObject();

  const Handle& handle() const { return handle_; }
  virtual std::int64_t size_bytes() const = 0;

 private:
  Handle handle_;
};

using OpaquePointer = std::shared_ptr<const OpaqueObject>;

Handle handle_for(std::uint64_t key);

/// The object that has this handle, or null if there is none now.
OpaquePointer find_opaque(const Handle& handle);

/// Lasts for one run, on the thread that started it.
class OpaqueScope {
 public:
  OpaqueScope();
  OpaqueScope(const OpaqueScope&) = delete;
  OpaqueScope& operator=(const OpaqueScope&) = delete;
  ~OpaqueScope();

  /// Makes `object` findable, and has this thread's run keep it.
  static void hold(const OpaquePointer& object);

  /// If `result` is on the device of `runtime` and has handles, has it keep their objects.
  static void bequeath(const Array& result, Runtime& runtime);

 private:
  OpaqueScope* outer_;
  /// The oldest first.
  std::list<OpaquePointer> held_;
  std::set<const OpaqueObject*> members_;
  std::int64_t held_bytes_ = 0;
};

}  // namespace adjoin::exec
