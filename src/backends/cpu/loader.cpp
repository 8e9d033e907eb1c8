#include "backends/cpu/loader.hpp"

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Orc.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "backends/cpu/llvm.hpp"
#include "base/cancel.hpp"
#include "base/compiler_memory.hpp"
#include "base/fail.hpp"
#include "base/fork.hpp"

namespace adjoin::cpu {
namespace {

std::string take_error(LLVMErrorRef error) {
  const Owned<char*, LLVMDisposeErrorMessage> message(LLVMGetErrorMessage(error));
  return message.get();
}

#ifdef __x86_64__
float extend_half(_Float16 value) { return static_cast<float>(std::bit_cast<Float16>(value)); }
_Float16 truncate_to_half(float value) { return std::bit_cast<_Float16>(Float16::from(value)); }
#endif

template <class Signature>
LLVMOrcExecutorAddress address_of(Signature* function) {
  return reinterpret_cast<std::uintptr_t>(function);
}

/// What LLVM calls where the processor has no instruction. Kernels can reach nothing else.
std::vector<std::pair<const char*, LLVMOrcExecutorAddress>> runtime_functions() {
  return {
      {"floorf", address_of<float(float)>(std::floor)},
      {"floor", address_of<double(double)>(std::floor)},
      {"rintf", address_of<float(float)>(std::rint)},
      {"rint", address_of<double(double)>(std::rint)},
      {"fmodf", address_of<float(float, float)>(std::fmod)},
      {"fmod", address_of<double(double, double)>(std::fmod)},
      {"fmaf", address_of<float(float, float, float)>(std::fma)},
      {"fma", address_of<double(double, double, double)>(std::fma)},
      {kIsCancelledSymbol, address_of(is_cancelled)},
      {"memcpy", address_of(std::memcpy)},
      {"memset", address_of(std::memset)},
#ifdef __x86_64__
      {"__extendhfsf2", address_of(extend_half)},
      {"__truncsfhf2", address_of(truncate_to_half)},
#endif
  };
}

/// The process's one ORC session. Every kernel has the same name, so each is linked into a
/// namespace (a JITDylib) of its own, which a later kernel reuses.
class Linker {
 public:
  struct Linked {
    LLVMOrcJITDylibRef scope = nullptr;
    LLVMOrcResourceTrackerRef memory = nullptr;
    LLVMOrcExecutorAddress address = 0;
  };

  /// Never destroyed, because programs may outlive static objects.
  static Linker& instance() {
    static Linker& linker = *new Linker;
    return linker;
  }

  Linked link(std::string_view object) {
    const std::scoped_lock lock(mutex_);
    Linked linked{.scope = take_scope()};
    linked.memory = LLVMOrcJITDylibCreateResourceTracker(linked.scope);
    try {
      check(LLVMOrcLLJITAddObjectFileWithRT(
          jit_, linked.memory,
          LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), "kernel")));
      linked.address = look_up_kernel(linked.scope);
    } catch (...) {
      release(linked);
      throw;
    }
    return linked;
  }

  void unlink(const Linked& linked) {
    const std::scoped_lock lock(mutex_);
    release(linked);
  }

 private:
  Linker() {
    initialize_llvm(kHostArchitecture);
    check(LLVMOrcCreateLLJIT(&jit_, nullptr));
    session_ = LLVMOrcLLJITGetExecutionSession(jit_);
    const auto record = [](void* linker, LLVMErrorRef error) {
      static_cast<Linker*>(linker)->reported_ += take_error(error) + "; ";
    };
    LLVMOrcExecutionSessionSetErrorReporter(session_, record, this);
  }

  void check(LLVMErrorRef error) {
    if (error == nullptr) return;
    fail<DeviceError>("cpu: cannot load a kernel: {}{}", std::exchange(reported_, {}),
                      take_error(error));
  }

  LLVMOrcJITDylibRef take_scope() {
    if (!idle_scopes_.empty()) {
      LLVMOrcJITDylibRef scope = idle_scopes_.back();
      idle_scopes_.pop_back();
      return scope;
    }
    const std::string name = fmt::format("kernel {}", ++scope_count_);
    LLVMOrcJITDylibRef scope = LLVMOrcExecutionSessionCreateBareJITDylib(session_, name.c_str());
    constexpr LLVMJITSymbolFlags kFunction = {
        LLVMJITSymbolGenericFlagsExported | LLVMJITSymbolGenericFlagsCallable, 0};
    std::vector<LLVMOrcCSymbolMapPair> symbols;
    for (const auto& [function, address] : runtime_functions()) {
      symbols.push_back({LLVMOrcLLJITMangleAndIntern(jit_, function), {address, kFunction}});
    }
    check(LLVMOrcJITDylibDefine(scope, LLVMOrcAbsoluteSymbols(symbols.data(), symbols.size())));
    return scope;
  }

  /// Links the kernel. The session has no threads, so the answer comes before the call returns.
  LLVMOrcExecutorAddress look_up_kernel(LLVMOrcJITDylibRef scope) {
    struct Answer {
      LLVMErrorRef error = nullptr;
      LLVMOrcExecutorAddress address = 0;
    } answer;
    const auto receive = [](LLVMErrorRef error, LLVMOrcCSymbolMapPairs symbols, std::size_t count,
                            void* destination) {
      *static_cast<Answer*>(destination) = {error, count == 0 ? 0 : symbols->Sym.Address};
    };
    const Owned<LLVMOrcSymbolStringPoolEntryRef, LLVMOrcReleaseSymbolStringPoolEntry> name(
        LLVMOrcLLJITMangleAndIntern(jit_, kKernelSymbol));
    LLVMOrcCJITDylibSearchOrderElement place = {scope, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
    LLVMOrcCLookupSetElement symbol = {name.get(), LLVMOrcSymbolLookupFlagsRequiredSymbol};
    LLVMOrcExecutionSessionLookup(session_, LLVMOrcLookupKindStatic, &place, 1, &symbol, 1, receive,
                                  &answer);
    check(answer.error);
    ensure(answer.address != 0, "linking a kernel gives its address");
    return answer.address;
  }

  void release(const Linked& linked) {
    LLVMErrorRef error = LLVMOrcResourceTrackerRemove(linked.memory);
    LLVMOrcReleaseResourceTracker(linked.memory);
    if (error == nullptr) {
      idle_scopes_.push_back(linked.scope);
    } else {
      LLVMConsumeError(error);  // The pages are lost, and the namespace is not used again.
    }
  }

  std::mutex& mutex_ = fork_safe_mutex<Linker>();
  LLVMOrcLLJITRef jit_ = nullptr;
  LLVMOrcExecutionSessionRef session_ = nullptr;
  std::vector<LLVMOrcJITDylibRef> idle_scopes_;
  int64_t scope_count_ = 0;
  /// The causes of the next error, which ORC would otherwise print.
  std::string reported_;
};

}  // namespace

std::shared_ptr<const KernelFunction> load_object(std::string_view object) {
  struct Code {
    explicit Code(std::string_view bytes)
        : linked(Linker::instance().link(bytes)),
          function(reinterpret_cast<KernelFunction>(linked.address)) {}
    Code(const Code&) = delete;
    Code& operator=(const Code&) = delete;
    ~Code() { Linker::instance().unlink(linked); }

    Linker::Linked linked;
    KernelFunction function;
  };
  const auto code = std::make_shared<const Code>(object);
  note_compiler_use();
  return {code, &code->function};
}

}  // namespace adjoin::cpu
