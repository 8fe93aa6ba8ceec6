#pragma once

#include <infiniband/mlx5dv.h>

#include "native/library/lease.h"

namespace verbshare::library {

struct Mkey {
    mlx5dv_devx_obj* object;
    uint32_t key;
};

// CREATE_MKEY on the lease's PD, for the umem, address, length and flags of `buffer`.
Result<Mkey> create_mkey(const Device& device, const verbshare_buffer& buffer);

}  // namespace verbshare::library
