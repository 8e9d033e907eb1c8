// The exceptions that Adjoin throws. Each leaves graphs, sessions and programs usable.
#pragma once

#include <stdexcept>

#include "adjoin/export.hpp"

namespace adjoin {

/// The base of every error. The message names the operation, what it expected and what it got.
class ADJOIN_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A shape or an axis does not fit the operation, input or parameter.
class ADJOIN_API ShapeError : public Error {
 public:
  using Error::Error;
};

/// An element type does not fit the operation, input or parameter.
class ADJOIN_API DTypeError : public Error {
 public:
  using Error::Error;
};

/// An input or parameter is missing, unknown or given twice.
class ADJOIN_API BindingError : public Error {
 public:
  using Error::Error;
};

/// An option or argument has a value that makes no sense.
class ADJOIN_API ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A graph is misused: it has no outputs, say, or is given a value from another graph.
class ADJOIN_API GraphError : public Error {
 public:
  using Error::Error;
};

/// An index is out of range.
class ADJOIN_API IndexError : public Error {
 public:
  using Error::Error;
};

/// An operation produced NaN or infinity under `CompileOptions::check_finite`.
class ADJOIN_API FloatingPointError : public Error {
 public:
  using Error::Error;
};

/// A device is absent, or its driver reported a failure.
class ADJOIN_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// The host or the device is out of memory, or a session's `memory_limit` would be passed.
class ADJOIN_API MemoryError : public Error {
 public:
  using Error::Error;
};

/// A file cannot be opened, read or written.
class ADJOIN_API FileError : public Error {
 public:
  using Error::Error;
};

/// A file's contents are truncated or malformed.
class ADJOIN_API FormatError : public Error {
 public:
  using Error::Error;
};

/// The request is valid, but Adjoin has no operator, rule or kernel for it.
class ADJOIN_API UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// A call was ended early by a CancelScope.
class ADJOIN_API CancelledError : public Error {
 public:
  using Error::Error;
};

/// A bug in Adjoin, never the caller's mistake.
class ADJOIN_API InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace adjoin
