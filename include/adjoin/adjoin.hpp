// All of Adjoin's public interface.
#pragma once

#include "adjoin/array.hpp"
#include "adjoin/device.hpp"
#include "adjoin/dtype.hpp"
#include "adjoin/elementwise.hpp"
#include "adjoin/error.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/nn.hpp"
#include "adjoin/npy.hpp"
#include "adjoin/onnx.hpp"
#include "adjoin/ops.hpp"
#include "adjoin/scalar.hpp"
#include "adjoin/session.hpp"
#include "adjoin/shape.hpp"
#include "adjoin/transforms.hpp"
#include "adjoin/version.hpp"
