#pragma once

#include <infiniband/verbs.h>

#include "native/lease/held_device.h"

namespace verbshare::library {

Result<ibv_pd*> import_pd(const lease::HeldDevice& device, ibv_context* context);

// A forked child must neither check nor unimport an inherited PD: either would deregister an MR
// that libmlx5 keeps in it for the parent's QPs.
//
// EBUSY if ibv_unimport_pd would trip libmlx5's assert. After a reset it succeeds, and sets `pd`
// to null if that must not be unimported.
Result<> check_no_parent_domain(const lease::HeldDevice& device, ibv_pd*& pd);

}  // namespace verbshare::library
