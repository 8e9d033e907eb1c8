// The settings that the sanitizers ask for at start-up, in a build that has them.

// NOLINTBEGIN(readability-identifier-naming): the sanitizers choose these names.
#pragma GCC visibility push(default)
extern "C" {

/// Tests ask for more memory than there is, and expect an error.
const char* __asan_default_options() { return "allocator_may_return_null=1"; }

/// The drivers leak by themselves, and one test abandons a device in the middle of a panic.
const char* __lsan_default_suppressions() {
  return "leak:libLLVM.so\n"
         "leak:libVkLayer_khronos_validation.so\n"
         "leak:libvulkan_lvp.so\n"
         "leak:libwgpu_native.so\n";
}

/// Tests start threads after a fork. Drivers and LAPACK synchronise in code that is not watched.
const char* __tsan_default_options() {
  return "allocator_may_return_null=1:die_after_fork=0:halt_on_error=1:"
         "ignore_noninstrumented_modules=1";
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
