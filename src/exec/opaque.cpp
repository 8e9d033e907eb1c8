#include "exec/opaque.hpp"

#include <atomic>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/array_access.hpp"
#include "base/fork.hpp"
#include "exec/runtime.hpp"

namespace adjoin::exec {
namespace {

/// The first word of every handle, which tells it from other numbers.
constexpr std::uint64_t kMark = 0x6f70'6171'7565'2121;

/// A run holds objects up to this size, so that a long loop cannot fill the memory, but always its
/// latest few.
constexpr std::int64_t kMostHeldBytes = std::int64_t{1} << 30;
constexpr std::size_t kFewestHeld = 2;

std::atomic<std::int64_t> object_count = 0;
thread_local OpaqueScope* current_scope = nullptr;

/// Never freed, because an array may outlive `main`.
std::unordered_map<std::uint64_t, std::weak_ptr<const OpaqueObject>>& findable() {
  static auto* const objects =
      new std::unordered_map<std::uint64_t, std::weak_ptr<const OpaqueObject>>;
  return *objects;
}

}  // namespace

OpaqueObject::OpaqueObject(std::uint64_t key) : handle_(handle_for(key)) { ++object_count; }

OpaqueObject::~OpaqueObject() {
  --object_count;
  const std::scoped_lock lock(fork_safe_mutex<OpaqueObject>());
  const auto found = findable().find(handle_[1]);
  if (found != findable().end() && found->second.expired()) findable().erase(found);
}

Handle handle_for(std::uint64_t key) { return {kMark, key}; }

OpaquePointer find_opaque(const Handle& handle) {
  if (handle[0] != kMark) return nullptr;
  const std::scoped_lock lock(fork_safe_mutex<OpaqueObject>());
  const auto found = findable().find(handle[1]);
  return found == findable().end() ? nullptr : found->second.lock();
}

OpaqueScope::OpaqueScope() : outer_(std::exchange(current_scope, this)) {}

OpaqueScope::~OpaqueScope() { current_scope = outer_; }

void OpaqueScope::hold(const OpaquePointer& object) {
  {
    const std::scoped_lock lock(fork_safe_mutex<OpaqueObject>());
    std::weak_ptr<const OpaqueObject>& entry = findable()[object->handle()[1]];
    if (entry.expired()) entry = object;
  }
  // Of equal objects that threads made at once, the run keeps the one that will be found.
  const OpaquePointer found = find_opaque(object->handle());
  OpaqueScope* const scope = current_scope;
  if (scope == nullptr || !found || !scope->members_.insert(found.get()).second) return;
  scope->held_.push_back(found);
  scope->held_bytes_ += found->size_bytes();
  while (scope->held_bytes_ > kMostHeldBytes && scope->held_.size() > kFewestHeld) {
    scope->held_bytes_ -= scope->held_.front()->size_bytes();
    scope->members_.erase(scope->held_.front().get());
    scope->held_.pop_front();
  }
}

void OpaqueScope::bequeath(const Array& result, Runtime& runtime) {
  if (object_count == 0 || result.dtype() != DType::U64 || result.size() < 2 ||
      result.shape().back() != 2 || result.device() != runtime.device()) {
    return;
  }
  std::vector<Handle> handles(result.size() / 2);
  runtime.download(handles.data(), result.data(), result.size_bytes());
  auto objects = std::make_shared<std::vector<OpaquePointer>>();
  for (const Handle& handle : handles) {
    if (OpaquePointer object = find_opaque(handle)) objects->push_back(std::move(object));
  }
  ArrayAccess::keep_alive(result, std::move(objects));
}

}  // namespace adjoin::exec
