// For tests of what belongs to a whole process: its environment, its children and its death.
#pragma once

#include <sys/wait.h>

#include <functional>
#include <optional>
#include <string>

namespace adjoin::test {

/// Forks, and gives the status of `waitpid`, which is 0 if `body` returned true in the child.
/// A child that hangs gets SIGALRM.
int status_of_child(const std::function<bool()>& body);

/// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace adjoin::test
