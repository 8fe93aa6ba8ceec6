#pragma once

#include "tests/system/plugin/plugin_alone.h"

namespace verbshare::test {

inline const std::string kSmallPool = "pools: [{resourceName: mlx5, threadDomains: 8, vars: 2}]";

// Each case boots the node that it needs.
class WithAgent : public testing::Test, public KubeNode {
protected:
    WithAgent() : KubeNode(Off{}) {}

    void boot(const Command& nics = {}, const std::string& config = kSmallPool,
              const Command& plugin_options = {}) {
        KubeNode::boot({.nics = nics, .config = config}, plugin_options);
    }

    uint32_t granted_tds() const {
        const pb::Status now = status();
        return std::ranges::find(now.units(), kTd, &pb::UnitStatus::resource)->granted();
    }
};

}  // namespace verbshare::test
