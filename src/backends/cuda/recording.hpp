// Recording the work that is queued on a stream as a CUDA graph, which may loop and branch.
// Each function needs its context to be current.
#pragma once

#include <functional>

#include "backends/cuda/driver.hpp"

namespace adjoin::cuda {

Owned<StreamHandle> create_stream(ContextHandle context, unsigned flags);

/// Queues work on the stream that it is given.
using Work = std::function<void(StreamHandle)>;

/// Null if recording fails, as it does when another thread waits for the whole GPU meanwhile. The
/// work should then be launched directly, which reports any lasting error.
Owned<ReplayHandle> record(ContextHandle context, const Work& work);

/// A flag that kernels set, for one later `record_conditional` on the same recording stream.
ConditionHandle create_condition(ContextHandle context, StreamHandle stream);

/// Adds `body` to what `stream` is recording, to run if, or for as long as, the condition holds.
void record_conditional(ContextHandle context, StreamHandle stream, ConditionalNode::Kind kind,
                        ConditionHandle condition, const Work& body);

}  // namespace adjoin::cuda
