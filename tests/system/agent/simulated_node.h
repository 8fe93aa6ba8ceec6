#pragma once

#include "tests/support/node.h"
#include "tests/support/scripted_holder.h"

namespace verbshare::test {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// A Node whose tests must leave the first NIC as they found it.
class SimulatedNode : public testing::Test {
protected:
    static constexpr const char* kNic = "0000:00:10.0";
    static constexpr const char* kConfig =
        "pools: [{resourceName: mlx5, threadDomains: 8, vars: 2}]";

    explicit SimulatedNode(const std::vector<std::string>& options = {},
                           const std::string& config = kConfig)
        : node({.nics = options, .config = config}) {}

    void TearDown() override {
        ASSERT_TRUE(node.agent().running()) << node.agent().output();
        EXPECT_TRUE(eventually([this] { return node.at_rest() && sim.books(kNic) == baseline; }))
            << node.status().DebugString() << testing::PrintToString(sim.books(kNic)) << "\nwas "
            << testing::PrintToString(baseline);
    }

    std::vector<std::string> tds(uint32_t first, uint32_t count) const {
        return node.units(pb::UNIT_KIND_TD, first, count);
    }

    // The reason that the kubelet would be given for the first NIC, or "".
    std::string fault() const { return node.inventory().resources(0).offers(0).fault().reason(); }
    bool fault_becomes(const std::string& reason) const {
        return eventually([&] { return fault() == reason; });
    }

    Node node;
    Simulator& sim = node.sim();
    Counts baseline = sim.books(kNic);
};

inline Environment impatient(Environment container) {
    container["VERBSHARE_TIMEOUT_MS"] = "300";
    return container;
}

}  // namespace verbshare::test
