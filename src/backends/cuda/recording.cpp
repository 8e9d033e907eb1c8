#include "backends/cuda/recording.hpp"

#include "adjoin/error.hpp"

namespace adjoin::cuda {
namespace {

/// CU_STREAM_SET_CAPTURE_DEPENDENCIES
constexpr unsigned kReplaceDependencies = 1;
constexpr const char* kAction = "record a graph";

/// The graph that a stream records into, and the nodes that its next work will follow.
struct CaptureState {
  GraphHandle graph = nullptr;
  const NodeHandle* last = nullptr;
  const void* edges = nullptr;
  std::size_t last_count = 0;
};

CaptureState state_of(StreamHandle stream) {
  CaptureState state;
  int status = 0;
  check(driver().capture_state(stream, &status, nullptr, &state.graph, &state.last, &state.edges,
                               &state.last_count),
        kAction);
  return state;
}

}  // namespace

Owned<StreamHandle> create_stream(ContextHandle context, unsigned flags) {
  StreamHandle stream = nullptr;
  check(driver().create_stream(&stream, flags), "create a stream");
  return {stream, {context, driver().destroy_stream}};
}

Owned<ReplayHandle> record(ContextHandle context, const Work& work) {
  const Owned<StreamHandle> stream = create_stream(context, kIndependentStream);
  if (driver().begin_capture(stream.get(), kRelaxedCapture) != kSuccess) return nullptr;
  bool is_whole = true;
  try {
    work(stream.get());
  } catch (const Error&) {
    is_whole = false;
  }
  GraphHandle captured = nullptr;
  if (driver().end_capture(stream.get(), &captured) != kSuccess) return nullptr;
  const Owned<GraphHandle> graph(captured, {context, driver().destroy_graph});
  ReplayHandle replay = nullptr;
  if (!is_whole || driver().instantiate(&replay, graph.get(), 0) != kSuccess) return nullptr;
  return {replay, {context, driver().destroy_replay}};
}

ConditionHandle create_condition(ContextHandle context, StreamHandle stream) {
  ConditionHandle condition = 0;
  check(driver().create_condition(&condition, state_of(stream).graph, context, 0, 0), kAction);
  return condition;
}

void record_conditional(ContextHandle context, StreamHandle stream, ConditionalNode::Kind kind,
                        ConditionHandle condition, const Work& body) {
  const CaptureState state = state_of(stream);
  ConditionalNode parameters{.condition = condition, .kind = kind, .context = context};
  NodeHandle node = nullptr;
  check(
      driver().add_node(&node, state.graph, state.last, state.edges, state.last_count, &parameters),
      kAction);
  check(driver().continue_capture(stream, &node, nullptr, 1, kReplaceDependencies), kAction);

  // The node owns its body's graph.
  GraphHandle graph = parameters.bodies[0];
  const Owned<StreamHandle> inner = create_stream(context, kIndependentStream);
  check(driver().begin_capture_into(inner.get(), graph, nullptr, nullptr, 0, kRelaxedCapture),
        kAction);
  try {
    body(inner.get());
  } catch (...) {
    driver().end_capture(inner.get(), &graph);
    throw;
  }
  check(driver().end_capture(inner.get(), &graph), kAction);
}

}  // namespace adjoin::cuda
