// The whole public API. Struct fields and enumerators are only ever appended, so source that
// compiles today keeps compiling; plan text, packed bytes and the binary ABI may change.
#pragma once

#include "lowmm/activation.hpp"           // IWYU pragma: export
#include "lowmm/context.hpp"              // IWYU pragma: export
#include "lowmm/conv.hpp"                 // IWYU pragma: export
#include "lowmm/conv_fusion.hpp"          // IWYU pragma: export
#include "lowmm/error.hpp"                // IWYU pragma: export
#include "lowmm/format.hpp"               // IWYU pragma: export
#include "lowmm/gemm.hpp"                 // IWYU pragma: export
#include "lowmm/grouped.hpp"              // IWYU pragma: export
#include "lowmm/linear.hpp"               // IWYU pragma: export
#include "lowmm/lookup.hpp"               // IWYU pragma: export
#include "lowmm/moe.hpp"                  // IWYU pragma: export
#include "lowmm/norm.hpp"                 // IWYU pragma: export
#include "lowmm/operand.hpp"              // IWYU pragma: export
#include "lowmm/pack.hpp"                 // IWYU pragma: export
#include "lowmm/plan.hpp"                 // IWYU pragma: export
#include "lowmm/quantize.hpp"             // IWYU pragma: export
#include "lowmm/quantize_transposed.hpp"  // IWYU pragma: export
#include "lowmm/registry.hpp"             // IWYU pragma: export
#include "lowmm/routing.hpp"              // IWYU pragma: export
#include "lowmm/scale_layout.hpp"         // IWYU pragma: export
#include "lowmm/view.hpp"                 // IWYU pragma: export
