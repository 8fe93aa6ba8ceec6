#pragma once

#include <cstdint>

#include "base/result.h"
#include "ctl/report.pb.h"
#include "proto/control.pb.h"

namespace verbshare::ctl {

struct Circumstances {
    int64_t now;  // in Unix seconds
    // In a cluster a missing plugin is a failure. Elsewhere `verbsharectl run` needs none.
    bool in_cluster;
};

// The node's checks, from what the agent answered, or from its failure to.
report::Doctor diagnose(const Result<pb::Status>& answer, const Circumstances& circumstances);

}  // namespace verbshare::ctl
