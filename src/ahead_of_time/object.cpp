#include "ahead_of_time/object.hpp"

#include <fmt/core.h>
#include <llvm-c/Core.h>

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/abi.hpp"
#include "backends/cpu/code_generator.hpp"
#include "backends/cpu/printer.hpp"

namespace adjoin::aot {
namespace {

static_assert(kAlignment == kBufferAlignment);
static_assert(sizeof(Fault) == sizeof(exec::IndexFault) &&
              offsetof(Fault, occurred) == offsetof(exec::IndexFault, occurred) &&
              offsetof(Fault, extent) == offsetof(exec::IndexFault, extent));

/// Makes constants that are laid out as the runtime's structures are.
class Constants {
 public:
  explicit Constants(LLVMModuleRef module)
      : module_(module), context_(LLVMGetModuleContext(module)) {}

  LLVMValueRef word(std::uint64_t value) const {
    return LLVMConstInt(LLVMInt64TypeInContext(context_), value, 0);
  }

  LLVMValueRef fields(std::vector<LLVMValueRef> values) const {
    return LLVMConstStructInContext(context_, values.data(), values.size(), 0);
  }

  /// The address of `value`. Without a symbol, it is known only within the object.
  LLVMValueRef define(LLVMValueRef value, const std::string& symbol = {}) const {
    LLVMValueRef global = LLVMAddGlobal(module_, LLVMTypeOf(value), symbol.c_str());
    LLVMSetInitializer(global, value);
    LLVMSetGlobalConstant(global, 1);
    LLVMSetAlignment(global, sizeof(std::int64_t));
    if (symbol.empty()) LLVMSetLinkage(global, LLVMPrivateLinkage);
    return global;
  }

  /// The address of a copy of the bytes, and of a zero after them.
  LLVMValueRef text(std::string_view bytes) const {
    return define(LLVMConstStringInContext2(context_, bytes.data(), bytes.size(), 0));
  }

  /// For items without pointers. The host and the target have the same byte order.
  template <class Item>
  LLVMValueRef array(const std::vector<Item>& items) const {
    return text({reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)});
  }

 private:
  LLVMModuleRef module_;
  LLVMContextRef context_;
};

/// An array of `adjoin_aot_port`.
LLVMValueRef define_ports(const Constants& constants, std::span<const Port> ports) {
  std::vector<LLVMValueRef> all;
  for (const auto& [name, type] : ports) {
    all.push_back(constants.fields({constants.text(name), constants.text(to_string(type.dtype)),
                                    constants.word(type.shape.size()), constants.array(type.shape),
                                    constants.word(size_bytes(type)),
                                    constants.word(alignment_of(type.dtype))}));
  }
  return constants.define(constants.fields(all));
}

/// The kernels' local symbols show in profilers and debuggers.
std::vector<LLVMValueRef> define_kernels(LLVMModuleRef module, const std::string& name,
                                         const FlatPlan& plan, const cpu::Target& target) {
  std::vector<LLVMValueRef> functions;
  for (const kernel::Kernel* kernel : plan.kernels) {
    LLVMValueRef function = cpu::print_kernel(*kernel, target, module);
    const std::string symbol = fmt::format("{}_kernel_{}", name, functions.size());
    LLVMSetValueName2(function, symbol.data(), symbol.size());
    LLVMSetLinkage(function, LLVMInternalLinkage);
    functions.push_back(function);
  }
  return functions;
}

}  // namespace

std::string object_of(const Interface& interface, const FlatPlan& plan,
                      const Destination& destination) {
  return cpu::generate_object(destination.target.architecture, [&](LLVMModuleRef module) {
    const Constants constants(module);
    const std::vector<LLVMValueRef> kernels =
        define_kernels(module, interface.name, plan, destination.target);
    LLVMValueRef image = constants.fields({
        constants.word(static_cast<std::uint64_t>(destination.level)),
        constants.word(plan.weights.size_bytes()),
        constants.word(plan.weights.checksum()),
        constants.word(plan.workspace_bytes),
        constants.word(plan.scratch_bytes),
        constants.word(plan.register_count),
        constants.word(plan.instructions.size()),
        constants.array(plan.instructions),
        constants.array(plan.operands),
        constants.define(constants.fields(kernels)),
        constants.array(plan.donors),
    });
    LLVMValueRef model = constants.fields({
        constants.word(kImageVersion),
        constants.word(interface.inputs.size()),
        define_ports(constants, interface.inputs),
        constants.word(interface.outputs.size()),
        define_ports(constants, interface.outputs),
        constants.define(image),
    });
    constants.define(model, symbol_of(interface));
  });
}

}  // namespace adjoin::aot
