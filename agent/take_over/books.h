#pragma once

#include <vector>

#include "base/fd.h"
#include "proto/take_over.pb.h"

namespace verbshare {

// One device's stock and leases, from the last agent.
struct ReceivedBook {
    pb::Book book;
    std::vector<Fd> fds;

    // Each can be taken once. No fd if it was not sent.
    Fd take_fd(uint32_t place) { return place < fds.size() ? std::move(fds[place]) : Fd(); }
};

}  // namespace verbshare
