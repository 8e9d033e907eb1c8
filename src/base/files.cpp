#include "base/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <utility>

#include "base/fail.hpp"

namespace adjoin {
namespace {

[[noreturn]] void fail_with_errno(std::string_view action, const std::string& path) {
  fail<FileError>("cannot {} '{}': {}", action, path, std::generic_category().message(errno));
}

/// The system would read such a path only up to the null, and so take another file.
void refuse_null(std::string_view action, const std::string& path) {
  if (path.find('\0') == std::string::npos) return;
  fail<FileError>("cannot {} {:?}: a path cannot hold a null character", action, path);
}

/// Without O_NONBLOCK, opening a named pipe would wait for a writer before it could be refused.
Descriptor open_for_reading(const std::string& path) {
  refuse_null("open", path);
  return Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.number(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

/// Offers `create` names in `folder` that no other thread or process uses, until it makes a file.
/// Returns that name, or an empty one with the reason in errno.
template <class Create>
std::string create_with_free_name(const std::string& folder, const Create& create) {
  static std::atomic<std::uint64_t> counter = 0;
  while (true) {
    std::string name = fmt::format("{}.adjoin-{}-{}.tmp", folder, ::getpid(), counter++);
    if (create(name.c_str())) return name;
    if (errno != EEXIST) return {};
  }
}

/// The next contents of a file. Where the system allows, they have no name until they are complete,
/// so that a process which is killed leaves nothing behind.
class Draft {
 public:
  explicit Draft(std::string target) : target_(std::move(target)), file_(create()) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (!name_.empty()) ::unlink(name_.c_str());
  }

  /// Negative, with the reason in errno, if it could not be made.
  const Descriptor& file() const { return file_; }

  /// Returns false, with the reason in errno, if the target is as it was.
  bool replace_target() {
    const std::string own = fmt::format("{}/{}", kOpenFiles, file_.number());
    const auto link = [&](const char* name) {
      return ::linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    };
    // A link cannot replace a file, and a rename needs a name to start from.
    if (name_.empty()) name_ = create_with_free_name(folder_prefix(target_), link);
    if (name_.empty() || std::rename(name_.c_str(), target_.c_str()) != 0) return false;
    name_.clear();
    return true;
  }

 private:
  static constexpr const char* kOpenFiles = "/proc/thread-self/fd";

  int create() {
    constexpr int kFlags = O_WRONLY | O_CLOEXEC;
    const std::string folder = folder_prefix(target_);
    int number = -1;
    if (::access(kOpenFiles, X_OK) == 0) {
      number = ::open((folder + ".").c_str(), kFlags | O_TMPFILE, DEFFILEMODE);
    }
    if (number >= 0) return number;
    name_ = create_with_free_name(folder, [&](const char* name) {
      number = ::open(name, kFlags | O_CREAT | O_EXCL, DEFFILEMODE);
      return number >= 0;
    });
    return number;
  }

  const std::string target_;
  std::string name_;
  const Descriptor file_;
};

/// The file that writing to `path` should replace: not a link, but what it points to.
std::string resolve_links(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(::realpath(path.c_str(), nullptr), std::free);
  return real ? std::string(real.get()) : path;
}

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(open_for_reading(path_)) {
  struct stat status{};
  if (descriptor_.number() < 0 || ::fstat(descriptor_.number(), &status) != 0) {
    fail_with_errno("open", path_);
  }
  if (!S_ISREG(status.st_mode)) fail<FileError>("cannot read '{}': not a regular file", path_);
  size_ = status.st_size;
}

void InputFile::read(std::int64_t offset, std::int64_t bytes, void* destination) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_.number(), static_cast<char*>(destination) + done,
                                  bytes - done, offset + done);
    if (count == 0) fail<FileError>("cannot read '{}': it ends at byte {}", path_, offset + done);
    if (count < 0 && errno != EINTR) fail_with_errno("read", path_);
    if (count > 0) done += count;
  }
}

std::shared_ptr<void> InputFile::map() const {
  void* const pages = ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                             descriptor_.number(), 0);
  if (pages == MAP_FAILED) fail_with_errno("map", path_);
  return {pages, [bytes = size_](void* first) { ::munmap(first, bytes); }};
}

std::string folder_prefix(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

PathKind kind_at(const std::string& path) {
  refuse_null("open", path);
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return PathKind::Nothing;
  return S_ISDIR(status.st_mode) ? PathKind::Folder : PathKind::File;
}

void make_folders(const std::string& path) {
  refuse_null("make the folder", path);
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (kind_at(folder) == PathKind::Folder || ::mkdir(folder.c_str(), ACCESSPERMS) == 0) continue;
    // Another process may have made it meanwhile.
    if (errno != EEXIST || kind_at(folder) != PathKind::Folder) {
      fail_with_errno("make the folder", folder);
    }
  }
}

void replace_file(const std::string& path, const std::vector<std::string_view>& parts) {
  refuse_null("write", path);
  const std::string target = resolve_links(path);
  struct stat old{};
  const bool exists = ::lstat(target.c_str(), &old) == 0;
  // Renaming over a device or a pipe would destroy it.
  if (exists && !S_ISREG(old.st_mode)) {
    fail<FileError>("cannot write '{}': not a regular file", path);
  }

  Draft draft(target);
  const Descriptor& file = draft.file();
  if (file.number() < 0) fail_with_errno("write", path);
  if (exists) ::fchmod(file.number(), old.st_mode & ACCESSPERMS);  // Some file systems have none.
  bool written = true;
  for (const std::string_view part : parts) written = written && write_all(file, part);
  // Otherwise a power cut could leave neither the old contents nor the new.
  if (written && exists) written = ::fdatasync(file.number()) == 0 || errno == EINVAL;
  if (!written || !draft.replace_target()) fail_with_errno("write", path);
}

}  // namespace adjoin
