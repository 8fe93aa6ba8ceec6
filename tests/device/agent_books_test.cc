// The agent's books against the kernel's: audit, drain and a long run of leases.

#include <gmock/gmock.h>

#include <random>

#include "tests/support/checks.h"
#include "tests/support/nic.h"
#include "tests/support/node.h"
#include "tests/support/scripted_holder.h"

namespace verbshare::test {
namespace {

class AgentBooks : public testing::Test {
protected:
    void SetUp() override {
        nic = Nic::first();
        if (!nic || !nic->emulated()) GTEST_SKIP() << "no emulated mlx5 device";
        node.emplace(Environment{}, "pools: [{resourceName: mlx5, threadDomains: 8, vars: 2}]");
        // The driver makes objects of its own at the first QP.
        ScriptedHolder(start(0, 1, 0)).does({"open", "write"});
        ASSERT_TRUE(eventually([this] { return node->at_rest(); }));
        books = nic->books();
        free_vars = nic->free_vars();
    }

    void TearDown() override {
        if (!node) return;
        EXPECT_TRUE(eventually([this] { return node->at_rest(); })) << node->status().DebugString();
        eventually([this] { return nic->books() == books; });
        EXPECT_EQ(nic->books(), books);
        EXPECT_EQ(nic->free_vars(), free_vars);
    }

    Environment start(uint32_t first, uint32_t td_units, uint32_t var_units) {
        const auto tds = node->units(pb::UNIT_KIND_TD, first, td_units);
        const auto vars = node->units(pb::UNIT_KIND_VAR, 0, var_units);
        std::vector<Path> grants{node->allocate(tds)};
        if (!vars.empty()) grants.push_back(node->allocate(vars));
        must(node->start(tds, vars));
        return node->container(grants);
    }

    void name_pod(const std::string& pod, const std::vector<std::string>& units) {
        node->list_owners({{pod, units}});
    }

    pb::LeaseStatus lease_of(const std::string& pod) {
        const pb::Status status = node->status();
        for (const pb::LeaseStatus& lease : status.leases()) {
            if (lease.container().pod() == pod) return lease;
        }
        return {};
    }

    Path agent_proc() { return Path("/proc") / std::to_string(node->agent().pid()); }
    size_t agent_has(const char* what) { return list_directory(agent_proc() / what).size(); }

    std::optional<Nic> nic;
    std::optional<Node> node;
    Counts books;
    size_t free_vars = 0;
};

TEST_F(AgentBooks, OverUseIsLoggedUnaskedWithThePodsName) {
    ScriptedHolder greedy(start(0, 2, 1));
    greedy.does({"open"});
    name_pod("greedy\nforged line", node->units(pb::UNIT_KIND_TD, 0, 2));
    greedy.does({"steal-page", "steal-page", "steal-var"});
    ASSERT_TRUE(node->agent().says("over-use"));
    EXPECT_THAT(node->agent().output(),
                testing::ContainsRegex("lease audit[^\n]*shop/greedy[^\n]*over-use"));
    const pb::LeaseStatus lease = lease_of("greedy\nforged line");
    EXPECT_EQ(lease.pages_used(), 5);
    EXPECT_EQ(lease.page_quota(), 3);
    EXPECT_EQ(lease.vars_used(), 2);
}

TEST_F(AgentBooks, WhatAHolderDestroysIsReportedAndTouchesNoOtherLease) {
    ScriptedHolder bystander(start(4, 1, 0));
    bystander.does({"open", "start-traffic"});
    for (const std::string object : {"pd", "page", "var"}) {
        const Environment container = start(0, 2, 1);
        ScriptedHolder vandal(container);
        vandal.does({"open", "destroy-" + object});
        name_pod(object, node->units(pb::UNIT_KIND_TD, 0, 2));
        EXPECT_TRUE(eventually([&] { return lease_of(object).findings_size() > 0; }));
        EXPECT_THAT(lease_of(object).findings(), testing::ElementsAre(object + "-destroyed"));
        vandal.process().stop();
        ScriptedHolder(container).does({"open", "write"});
    }
    EXPECT_TRUE(bystander.traffic_goes_on());
}

TEST_F(AgentBooks, AKeptFdLeavesALeaseDrainingWithItsPagesBack) {
    ScriptedHolder lingering(start(0, 4, 2));
    lingering.does({"open", "leave-objects", "keep-fd", "close"});
    ASSERT_TRUE(eventually([&] {
        const pb::Status status = node->status();
        return status.leases_size() == 1 && status.leases(0).state() == "draining" &&
               status.devices(0).stock_pages() == status.devices(0).wanted_pages();
    }));
    EXPECT_EQ(nic->books()["uar"], books["uar"]);
    EXPECT_EQ(nic->free_vars(), free_vars);
}

TEST_F(AgentBooks, AKeptMappingOnADrainedNicHoldsUpOnlyItsOwnUnit) {
    const Neighbour neighbour(*nic);
    ScriptedHolder lingering(start(0, 1, 1));
    lingering.does({"open", "keep-mapping", "close"});
    ASSERT_TRUE(eventually([&] { return node->status().leases(0).state() == "draining"; }));
    EXPECT_EQ(node->status().devices(0).stock_vars(), 1);
    ScriptedHolder(start(0, 8, 0)).does({"open", "write"});

    lingering.process().stop();
    ASSERT_TRUE(eventually([&] { return node->at_rest(); }));
    ScriptedHolder(start(0, 8, 2)).does({"open", "write"});
}

TEST_F(AgentBooks, UnitsThatANeighbourCatchesInARestartAreUnhealthyUntilTheyAreBack) {
    ScriptedHolder holder(start(0, 3, 0));
    holder.does({"open"});
    std::optional<Neighbour> neighbour(std::in_place, *nic);
    const int64_t contexts = nic->books()["uctx"];
    node->agent().stop();
    ASSERT_TRUE(eventually([&] { return nic->books()["uctx"] < contexts; }));
    neighbour->drain();
    node->start_agent();
    const auto offer = [&] { return node->inventory().resources(0).offers(0); };
    EXPECT_EQ(offer().units(), 8);
    EXPECT_EQ(offer().fault().reason(), "stock_short");
    EXPECT_THAT(offer().unhealthy(), testing::ElementsAre(3, 4, 5, 6, 7));
    holder.does({"write"});

    // A lease that ends excuses only its own pages, however long it drains.
    const int64_t since = offer().fault().since_unix_seconds();
    holder.does({"keep-fd", "close"});
    ASSERT_TRUE(eventually([&] { return node->status().leases(0).state() == "draining"; }));
    EXPECT_EQ(node->status().devices(0).fault().reason(), "stock_short");
    EXPECT_EQ(offer().fault().since_unix_seconds(), since);

    neighbour.reset();
    EXPECT_TRUE(eventually([&] { return offer().unhealthy().empty(); }));
}

TEST_F(AgentBooks, ManyLeasesLeaveNothingBehind) {
    const auto anonymous_kib = [&] {
        const std::string status = must(read_file(agent_proc() / "status", 1 << 16));
        return std::stol(status.substr(status.find("RssAnon:") + 8));
    };
    const bool simulated = getenv("VERBSHARE_SIM_DIR") != nullptr;
    const int leases = simulated ? rounds(200, 100000) : rounds(10, 2000);
    std::mt19937 random(seed());
    const auto live = [&](int count) {
        for (int lease = 0; lease < count; ++lease) {
            const uint32_t units = 1 + random() % 4;
            const uint32_t first = random() % (9 - units);
            const Environment container = start(first, units, random() % 3);
            ScriptedHolder holder(container);
            holder.does({"open"});
            // In a fifth, a worker is killed in the middle of its traffic, and the holder goes on.
            if (lease % 5 == 0) ScriptedHolder(container).does({"open", "start-traffic"});
            // Half are killed so themselves.
            holder.does({"write", lease % 2 == 0 ? "close" : "start-traffic"});
            if (lease % (leases / 10) == 0) std::cout << lease << " leases" << std::endl;
        }
        // One container takes every unit, so that the same two grants are left each time.
        ScriptedHolder(start(0, 8, 2)).does({"open"});
        ASSERT_TRUE(eventually([&] { return node->at_rest(); }));
        // A sanitizer has a thread of its own.
        ASSERT_TRUE(eventually([&] { return agent_has("task") <= 2; })) << agent_has("task");
    };

    live(std::min(leases / 10, 100));
    const size_t fds = agent_has("fd");
    const long memory = anonymous_kib();
    live(leases);
    EXPECT_TRUE(eventually([&] { return agent_has("fd") <= fds; })) << agent_has("fd");
    EXPECT_EQ(list_directory(node->state().grants()).size(), 2);
    std::cout << leases << " leases: the agent's fds " << fds << " -> " << agent_has("fd")
              << ", anonymous memory " << memory << " -> " << anonymous_kib() << " KiB\n";
}

}  // namespace
}  // namespace verbshare::test
