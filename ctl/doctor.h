#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"
#include "ctl/report.pb.h"
#include "proto/control.pb.h"

namespace verbshare::ctl {

// As `uname -r` prints it.
std::string running_kernel();

struct Circumstances {
    int64_t now;  // in Unix seconds
    // In a cluster a missing plugin is a failure. Elsewhere `verbsharectl run` needs none.
    bool in_cluster;
    std::string kernel = running_kernel();
};

// The node's checks, from what the agent answered, or from its failure to.
report::Doctor diagnose(const Result<pb::Status>& answer, const Circumstances& circumstances);

}  // namespace verbshare::ctl
