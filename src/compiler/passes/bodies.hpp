// The passes that look into the bodies of loops and of `cond`.
#pragma once

#include <functional>

#include "compiler/passes/hoist.hpp"
#include "exec/control_flow.hpp"
#include "ir/graph.hpp"

namespace adjoin::compiler {

/// Drops the results, carries and operands that nothing needs.
Graph prune_bodies(const Graph& graph);

/// The passes from `expand` to `hoist`, for a body that is or is not certain to run.
using BodyPipeline = std::function<Stages(const Graph& body, bool may_not_run)>;

/// Sends each body through `pipeline`, and moves what that hoists into `graph`. A body's parameters
/// are a loop's invariants, or the operands of a `cond` that depend on those of `graph` alone.
Graph lower_bodies(const Graph& graph, const BodyPipeline& pipeline);

/// Plans a body, with as many of the `wanted` donations as it can have.
using BodyPlanner =
    std::function<exec::Plan(const Graph& body, std::span<const exec::Donation> wanted)>;

/// The step for `node`, whose bodies are lowered.
exec::ControlFlow plan_control_flow(const ir::Node& node, const BodyPlanner& plan_body);

}  // namespace adjoin::compiler
