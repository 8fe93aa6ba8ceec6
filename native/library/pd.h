#pragma once

#include <infiniband/verbs.h>

#include "native/lease/held_device.h"

namespace verbshare::library {

Result<ibv_pd*> import_pd(const lease::HeldDevice& device, ibv_context* context);

// EBUSY if ibv_unimport_pd would trip libmlx5's assert. On a dead device this may have to free the
// structure, and then sets `pd` to null.
Result<> check_no_parent_domain(ibv_pd*& pd);

}  // namespace verbshare::library
