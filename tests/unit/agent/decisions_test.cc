// The agent's plain functions: health, the units of a run, and rates.
#include <random>

#include "agent/devices/health.h"
#include "agent/grants/runs.h"
#include "base/host/token_bucket.h"
#include "tests/unit/agent/granting.h"

namespace verbshare::test {
namespace {

constexpr UnitKey kFirstVar = unit_key(pb::UNIT_KIND_VAR, 0);

TEST(UnbackedUnits, AreTheLastFreeOnesAndNeverAGrantedOne) {
    const Capacity capacity{4, 2, 6};
    const auto unbacked = [&](Amount held, const UnitSet& granted) {
        return unbacked_units(capacity, true,
                              {.held = held, .wanted = {12, 2}, .wanted_shared_pages = 6}, granted);
    };
    EXPECT_THAT(unbacked({12, 2}, {}), IsEmpty());
    EXPECT_THAT(unbacked({11, 2}, {}), ElementsAre(3));
    EXPECT_THAT(unbacked({9, 2}, {3}), ElementsAre(1, 2));
    EXPECT_THAT(unbacked({10, 1}, {kFirstVar + 1}), ElementsAre(kFirstVar));
    EXPECT_THAT(unbacked({0, 0}, {0, 1, 2, kFirstVar}), ElementsAre(3, kFirstVar + 1));
}

// The worst case for a stock is that every unit becomes a lease of its own.
TEST(UnbackedUnits, LeaveJustWhatTheStockCanServe) {
    std::mt19937 random(seed());
    const auto up_to = [&](uint32_t most) -> uint32_t { return random() % (most + 1); };
    for (int round = 0; round < rounds(2000, 200000); ++round) {
        const bool blueflame = up_to(4) > 0;
        const uint32_t tds = blueflame ? up_to(10) : 0;
        const uint32_t vars = up_to(5);
        const uint32_t price = blueflame ? 2 : 1;
        const LeaseReport report{.held = {up_to(price * (tds + vars)), up_to(vars)},
                                 .wanted = {price * (tds + vars), vars},
                                 .wanted_shared_pages = tds + vars};
        const UnitSet unbacked = unbacked_units({tds, vars, tds + vars}, blueflame, report, {});
        const uint32_t healthy = tds + vars - unbacked.size();
        ASSERT_LE(vars - count_of(unbacked, pb::UNIT_KIND_VAR), report.held.vars) << round;
        ASSERT_EQ(healthy, std::min(report.held.pages / price, tds + report.held.vars)) << round;
    }
}

TEST(UnbackedUnits, LeaveNoBundleThatTheStockCannotServe) {
    std::mt19937 random(seed());
    const auto up_to = [&](uint32_t most) -> uint32_t { return random() % (most + 1); };
    for (int round = 0; round < rounds(2000, 200000); ++round) {
        const bool blueflame = up_to(4) > 0;
        Capacity capacity{.td_units = blueflame ? up_to(6) : 0,
                          .var_units = up_to(3),
                          .bundles = {up_to(5), up_to(6), up_to(2)}};
        const auto needs = [&](uint32_t tds, uint32_t vars, uint32_t bundles) {
            return Amount{2 * tds + (blueflame ? 2 : 1) * vars +
                              bundles * capacity.bundles.pages_of_one(blueflame),
                          vars + bundles * capacity.bundles.var_units};
        };
        const Amount all = needs(capacity.td_units, capacity.var_units, capacity.bundles.count);
        const Amount held = all.beyond({up_to(all.pages), up_to(1) * up_to(all.vars)});
        const uint32_t shared = capacity.td_units + capacity.var_units + capacity.bundles.count;
        const UnitSet unbacked = unbacked_units(
            capacity, blueflame, {.held = held, .wanted = all, .wanted_shared_pages = shared}, {});
        const auto left = [&](pb::UnitKind kind) {
            return capacity.units_of(kind) - count_of(unbacked, kind);
        };
        const uint32_t bundles = left(pb::UNIT_KIND_BUNDLE);
        ASSERT_EQ(needs(left(pb::UNIT_KIND_TD), left(pb::UNIT_KIND_VAR), bundles).beyond(held),
                  Amount{})
            << round;
        if (bundles == capacity.bundles.count || capacity.td_units + capacity.var_units > 0)
            continue;
        ASSERT_NE(needs(0, 0, bundles + 1).beyond(held), Amount{}) << round;
    }
}

TEST(BundleShares, AreTheSamePartsOnEachDeviceAndApartForEachBundle) {
    pb::GrantRecord record;
    record.add_units("bundle-16383");
    record.add_units("bundle-0");
    pb::Bundle& bundle = *record.mutable_bundle();
    bundle.set_td_units(kMaxUnitsPerDevice - 1);
    bundle.set_var_units(1);
    bundle.add_devices()->set_address("a");
    bundle.add_devices()->set_address("b");
    const std::vector<Share> shares = must(parse_shares(record));
    ASSERT_EQ(shares.size(), 2U);
    EXPECT_EQ(shares[1].units, as_set(shares[0].units));
    EXPECT_EQ(count_of(shares[1].units, pb::UNIT_KIND_TD), 2 * (kMaxUnitsPerDevice - 1));
    EXPECT_EQ(count_of(shares[1].units, pb::UNIT_KIND_VAR), 2U);
    EXPECT_EQ(std::ranges::count_if(shares[1].units, std::not_fn(is_part)), 2);

    const auto refusal = [&](const auto& change) {
        pb::GrantRecord changed = record;
        change(changed, *changed.mutable_bundle());
        return message_of(parse_shares(changed));
    };
    EXPECT_THAT(refusal([](auto& it, auto&) { it.add_units("a-td-0"); }), HasSubstr("both"));
    EXPECT_THAT(refusal([](auto&, auto& it) { it.set_var_units(~0U); }), HasSubstr("too large"));
    EXPECT_THAT(refusal([](auto&, auto& it) { it.add_devices()->set_address("b"); }),
                HasSubstr("in order"));
}

class RunPlan : public testing::Test {
protected:
    pb::Offer& offer(const std::string& pool, pb::UnitKind kind, const std::string& address,
                     uint32_t units) {
        pb::Resource& resource = *inventory_.add_resources();
        resource.set_name("rdma/" + pool + "-" + std::string(kind_name(kind)));
        resource.set_pool(pool);
        resource.set_kind(kind);
        pb::Offer& added = *resource.add_offers();
        added.set_address(address);
        added.set_units(units);
        return added;
    }
    Result<std::vector<std::string>> plan(uint32_t tds, uint32_t vars,
                                          const std::string& pool = "") {
        pb::RunRequest request;
        request.set_td_units(tds);
        request.set_var_units(vars);
        request.set_pool(pool);
        const auto records = plan_run(inventory_, request);
        if (!records) return records.error();
        std::vector<std::string> units;
        for (const pb::GrantRecord& record : *records) {
            units.insert(units.end(), record.units().begin(), record.units().end());
        }
        return units;
    }

    pb::Inventory inventory_;
};

TEST_F(RunPlan, KeepsToOneDeviceWhereOneHasRoom) {
    offer("p", pb::UNIT_KIND_TD, "a", 2);
    offer("p", pb::UNIT_KIND_TD, "b", 3).add_unhealthy(0);
    offer("p", pb::UNIT_KIND_VAR, "b", 1);
    EXPECT_THAT(must(plan(1, 0)), ElementsAre("a-td-0"));
    EXPECT_THAT(must(plan(1, 1)), ElementsAre("b-td-1", "b-var-0"));
    EXPECT_THAT(must(plan(3, 0)), ElementsAre("a-td-0", "a-td-1", "b-td-1"));
}

TEST_F(RunPlan, TakesTheFirstPoolWithRoomAndNeverMixesPools) {
    offer("p", pb::UNIT_KIND_TD, "a", 1);
    offer("q", pb::UNIT_KIND_TD, "b", 2);
    EXPECT_THAT(must(plan(2, 0)), ElementsAre("b-td-0", "b-td-1"));
    EXPECT_THAT(must(plan(1, 0, "q")), ElementsAre("b-td-0"));
    EXPECT_EQ(plan(3, 0).code(), ENOSPC);
    EXPECT_EQ(plan(2, 0, "p").code(), ENOSPC);
}

TEST_F(RunPlan, SaysWhatIsFreeAndWhyNoMore) {
    EXPECT_EQ(plan(1, 0).code(), ENOENT);
    pb::Offer& short_of_pages = offer("p", pb::UNIT_KIND_TD, "a", 3);
    short_of_pages.add_unhealthy(2);
    short_of_pages.mutable_fault()->set_message("the stock is short");
    offer("p", static_cast<pb::UnitKind>(7), "a", 3);
    EXPECT_EQ(plan(0, 0).code(), EINVAL);
    EXPECT_EQ(plan(1, 0, "q").code(), ENOENT);
    EXPECT_THAT(message_of(plan(UINT32_MAX, 1)),
                HasSubstr("pool p has 2 and 0 free (a: the stock is short)"));
}

TEST(TokenBucket, AllowsABurstAndSavesUpNoMore) {
    TokenBucket bucket(10, 3);
    for (const Clock::time_point now : {Clock::time_point(1h), Clock::time_point(2h)}) {
        for (int i = 0; i < 3; ++i) {
            EXPECT_EQ(bucket.wait(now), 0ms);
            bucket.spend(1, now);
        }
        EXPECT_EQ(bucket.wait(now), 100ms);
        bucket.spend(10, now);
        EXPECT_EQ(bucket.wait(now + 1s), 100ms);
    }
}

TEST(TokenBucket, NeverAllowsMoreThanItsRateInAnyWindow) {
    std::mt19937 random(seed());
    TokenBucket bucket(200, 20);
    Clock::time_point now(1h);
    std::vector<Clock::time_point> spent;
    for (int i = 0; i < rounds(500, 5000); ++i) {
        if (random() % 50 == 0) now += 1ms * (random() % 300);
        now += bucket.wait(now);
        ASSERT_EQ(bucket.wait(now), 0ms);
        bucket.spend(1, now);
        spent.push_back(now);
        for (size_t first = 0; first < spent.size(); ++first) {
            ASSERT_LE(spent.size() - first, 20 + (now - spent[first]) / 5ms);
        }
    }
}

}  // namespace
}  // namespace verbshare::test
