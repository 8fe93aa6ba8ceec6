#include "agent/discovery/capacity.h"

#include <random>
#include <set>

#include "proto/unit.h"
#include "tests/support/checks.h"

namespace verbshare {
namespace {

constexpr std::optional<uint32_t> kAuto;
using Units = std::array<uint32_t, 3>;  // TD, VAR, shared

DeviceLimits device(uint64_t bar_kib, uint32_t vars, uint32_t page_bytes = 4096) {
    return {bar_kib << 10, page_bytes, vars, 4096, 12288, true};
}

Capacity plan(const DeviceLimits& limits, std::optional<uint32_t> td, std::optional<uint32_t> var,
              uint32_t max_units = kMaxUnitsPerDevice) {
    return plan_capacity(limits, {.thread_domains = td, .vars = var}, max_units);
}

Units units(const Capacity& capacity) {
    return {capacity.td_units, capacity.var_units, capacity.shared_pages};
}

testing::AssertionResult notes(const Capacity& capacity, std::string_view part) {
    if (capacity.notes.size() != 1)
        return testing::AssertionFailure() << capacity.notes.size() << " notes";
    const std::string_view note = capacity.notes[0].message.view();
    return testing::AssertionResult(note.find(part) != std::string::npos) << note;
}

TEST(Capacity, UsablePagesLeaveOutTheVarsAndAMargin) {
    EXPECT_EQ(usable_pages(device(32768, 1)), 8192U - 4 - 24);
    EXPECT_EQ(usable_pages(device(1024, 64)), 256U - 67 - 24);
    EXPECT_EQ(usable_pages(device(256, 0)), 64U - 8);
    EXPECT_EQ(usable_pages(device(1024, 1, 65536)), 16U - 1 - 4);
    EXPECT_EQ(usable_pages(device(256, 0, 65536)), 0U);
    EXPECT_EQ(usable_pages(device(256, 1000)), 0U);
    EXPECT_EQ(usable_pages({}), 0U);
}

TEST(Capacity, TheMarginReachesToTheFirstPageUnlessOnlyAProgramCanExplainThat) {
    const auto usable = [](DeviceLimits limits, uint32_t first_page) {
        limits.first_page = first_page;
        return usable_pages(limits);
    };
    EXPECT_EQ(usable(device(32768, 1), 17), 8192U - 4 - 24);
    EXPECT_EQ(usable(device(32768, 1), 130), 8192U - 130);
    EXPECT_EQ(usable(device(32768, 1), 161), 8192U - 4 - 24);
    EXPECT_EQ(usable(device(32768, 1, 65536), 30), 512U - 30);
    EXPECT_EQ(usable(device(32768, 1, 65536), 130), 512U - 1 - 24);
}

TEST(CapacityProperty, WhereverTheFirstPageSeemsToBeARestartLosesNoUnitThatWasBacked) {
    std::mt19937 random(test::seed());
    const auto request = [&] { return random() % 2 == 0 ? kAuto : random() % 9000; };
    for (int round = 0; round < test::rounds(500, 50000); ++round) {
        SCOPED_TRACE(round);
        DeviceLimits limits = device(256U << (random() % 8), random() % 32);
        limits.first_page = random() % 161;
        PoolConfig pool{.thread_domains = request(), .vars = request()};
        if (random() % 2 == 0) pool.bundle = BundleConfig{.count = request()};
        const Capacity before = plan_capacity(limits, pool, kMaxUnitsPerDevice);
        EXPECT_EQ(first_page_that_keeps({}, limits, pool), limits.first_page);
        EXPECT_EQ(first_page_that_keeps(before, limits, pool), limits.first_page);

        limits.first_page += random() % (161 - limits.first_page);
        limits.first_page = first_page_that_keeps(before, limits, pool);
        const Capacity after = plan_capacity(limits, pool, kMaxUnitsPerDevice);
        for (const pb::UnitKind kind :
             {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR, pb::UNIT_KIND_BUNDLE}) {
            ASSERT_GE(after.units_of(kind), before.units_of(kind));
        }
    }
}

TEST(Capacity, AutoTakesHalfOfTheDevice) {
    EXPECT_EQ(units(plan(device(32768, 1), kAuto, kAuto)), (Units{1024, 1, 256}));
    EXPECT_EQ(units(plan(device(1024, 64), kAuto, kAuto)), (Units{21, 20, 41}));
    EXPECT_EQ(units(plan(device(1024, 64), kAuto, 0)), (Units{41, 0, 41}));
    EXPECT_EQ(units(plan(device(32768, 1, 65536), kAuto, kAuto)), (Units{120, 1, 121}));
    EXPECT_TRUE(plan(device(32768, 1), kAuto, kAuto).notes.empty());
}

TEST(Capacity, ANumberMayUseTheWholeDeviceAndLeavesAutoItsShare) {
    EXPECT_EQ(units(plan(device(32768, 1), 7000, kAuto)), (Units{7000, 1, 256}));
    EXPECT_EQ(units(plan(device(1024, 64), kAuto, 50)), (Units{21, 50, 71}));
    EXPECT_EQ(units(plan(device(1024, 64), 1000, 1000)), (Units{41, 41, 82}));
    EXPECT_EQ(units(plan(device(1024, 64), 1000, 2)), (Units{80, 2, 82}));
    EXPECT_TRUE(plan(device(1024, 64), 0, 0).notes.empty());
}

TEST(Capacity, ASmallDeviceOffersWhatFitsAndNamesTheFirmwareSetting) {
    const Capacity capacity = plan(device(256, 0), 1000, 0);
    EXPECT_EQ(units(capacity), (Units{28, 0, 28}));
    EXPECT_TRUE(notes(capacity, "offers 28 of the 1000 TD units asked for"));
    EXPECT_TRUE(notes(capacity, "raise PF_LOG_BAR_SIZE with"));

    PoolConfig pool{.thread_domains = 1000, .vars = 0};
    pool.selectors.function_types = {"vf", "sf"};
    EXPECT_TRUE(notes(plan_capacity(device(256, 0), pool, kMaxUnitsPerDevice),
                      "raise VF_LOG_BAR_SIZE or PF_SF_BAR_SIZE with"));
}

TEST(Capacity, WhatADeviceLacksIsNotOfferedAndIsExplained) {
    EXPECT_TRUE(notes(plan(device(1024, 0), kAuto, kAuto), "no VAR units: the device has no VARs"));
    EXPECT_TRUE(notes(plan(device(1024, 1), kAuto, 4), "1 of the 4 VAR units"));
    EXPECT_TRUE(notes(plan(device(32768, 1), 500, 1, 100), "too large for the kubelet"));

    DeviceLimits plain = device(1024, 64);
    plain.blueflame = false;
    EXPECT_EQ(units(plan(plain, 8, kAuto)), (Units{0, 41, 41}));
    EXPECT_TRUE(notes(plan(plain, 8, kAuto), "no BlueFlame"));
}

TEST(Capacity, VarsThatShareALargePageAreOneUnit) {
    const Capacity capacity = plan(device(32768, 64, 65536), 0, 64);
    EXPECT_EQ(capacity.var_units, 5U);
    EXPECT_TRUE(notes(capacity, "64 VARs lie in 5 of the system's 64 KiB pages"));
}

TEST(CapacityProperty, VarPagesAreTheDistinctPagesOfTheVars) {
    std::mt19937 random(test::seed());
    for (int round = 0; round < test::rounds(2000, 200000); ++round) {
        DeviceLimits limits = device(32768, random() % 100, 4096U << (random() % 5));
        limits.var_stride = 1U << (random() % 19);
        limits.var_offset = random() % 200000;
        std::set<uint64_t> pages;
        for (uint64_t index = 0; index < limits.var_count; ++index) {
            pages.insert((limits.var_offset + index * limits.var_stride) / limits.page_bytes);
        }
        ASSERT_EQ(var_pages(limits), pages.size()) << "round " << round;
    }
}

TEST(CapacityProperty, APlanFitsItsBudgetWastesNothingAndExplainsEachShortfall) {
    std::mt19937 random(test::seed());
    const auto up_to_bits = [&](int bits) {
        return static_cast<uint32_t>(random() % (uint64_t{1} << (random() % (bits + 1))));
    };
    const auto request = [&] { return random() % 2 == 0 ? kAuto : up_to_bits(32) >> 17; };
    for (int round = 0; round < test::rounds(20000, 2000000); ++round) {
        SCOPED_TRACE(round);
        DeviceLimits limits = device(up_to_bits(20), up_to_bits(10), 4096U << (random() % 5));
        limits.blueflame = random() % 8 != 0;
        const std::optional<uint32_t> td = request();
        const std::optional<uint32_t> var = request();
        const uint32_t max_units = max_units_per_device(up_to_bits(12));
        const Capacity got = plan(limits, td, var, max_units);

        const auto cost = [&](uint32_t tds, uint32_t vars) {
            return tds + (limits.blueflame ? vars : 0) + std::min(tds + vars, 256U);
        };
        const uint32_t pages = usable_pages(limits);
        const uint32_t most_td = limits.blueflame ? std::min(td.value_or(1024), max_units) : 0;
        const uint32_t most_var = std::min({var.value_or(max_units), max_units, var_pages(limits)});
        ASSERT_EQ(got.shared_pages, std::min(got.td_units + got.var_units, 256U));
        ASSERT_LE(cost(got.td_units, got.var_units), td || var ? pages : pages / 2);
        ASSERT_LE(got.td_units, most_td);
        ASSERT_LE(got.var_units, most_var);
        ASSERT_TRUE(var || cost(0, got.var_units) <= pages / 4);
        ASSERT_TRUE(!td || got.td_units == most_td ||
                    cost(got.td_units + 1, got.var_units) > pages);
        ASSERT_TRUE(!var || got.var_units == most_var ||
                    cost(got.td_units, got.var_units + 1) > pages);
        ASSERT_EQ(got.notes.size(),
                  size_t{got.td_units < td.value_or(1)} + size_t{got.var_units < var.value_or(1)});
    }
}

TEST(Capacity, BundlesShareAutosHalfAndASmallDeviceOffersOne) {
    const auto with_bundle = [](const DeviceLimits& limits, PoolConfig pool) {
        pool.bundle = BundleConfig();
        const Capacity got = plan_capacity(limits, pool, kMaxUnitsPerDevice);
        return Units{got.bundles.count, got.td_units, got.var_units};
    };
    EXPECT_EQ(with_bundle(device(32768, 1), {}), (Units{120, 1024, 1}));
    EXPECT_EQ(with_bundle(device(32768, 1), {.thread_domains = 0, .vars = 0}), (Units{240, 0, 0}));
    EXPECT_EQ(with_bundle(device(1024, 64), {}), (Units{2, 12, 12}));
    EXPECT_EQ(with_bundle(device(256, 0), {}), (Units{1, 7, 0}));
    EXPECT_EQ(with_bundle(device(64, 0), {})[0], 0U);
}

TEST(CapacityProperty, BundlesKeepTheirSizeFitTheDeviceAndTakeNothingFromANumberOfUnits) {
    std::mt19937 random(test::seed());
    const auto up_to_bits = [&](int bits) {
        return static_cast<uint32_t>(random() % (uint64_t{1} << (random() % (bits + 1))));
    };
    const auto request = [&] { return random() % 2 == 0 ? kAuto : up_to_bits(12); };
    for (int round = 0; round < test::rounds(20000, 2000000); ++round) {
        SCOPED_TRACE(round);
        DeviceLimits limits = device(up_to_bits(17), up_to_bits(8));
        limits.blueflame = random() % 8 != 0;
        PoolConfig pool{.thread_domains = request(), .vars = request()};
        const Capacity before = plan_capacity(limits, pool, kMaxUnitsPerDevice);
        const BundleConfig asked{"b", request(), up_to_bits(7), up_to_bits(2)};
        pool.bundle = asked;
        const Capacity got = plan_capacity(limits, pool, kMaxUnitsPerDevice);

        const uint32_t count = got.bundles.count;
        ASSERT_EQ(got.bundles, (Bundles{count, asked.thread_domains, asked.vars}));
        ASSERT_TRUE(!pool.thread_domains || got.td_units == before.td_units);
        ASSERT_TRUE(!pool.vars || got.var_units == before.var_units);
        const uint32_t price = asked.thread_domains + (limits.blueflame ? asked.vars : 0) + 1;
        const uint32_t taken = count * price + got.td_units + got.shared_pages +
                               (limits.blueflame ? got.var_units : 0);
        const uint32_t pages = usable_pages(limits);
        const uint32_t vars = count * asked.vars + got.var_units;
        ASSERT_LE(taken, pages);
        ASSERT_LE(count * price, pages - pages / 8);
        ASSERT_LE(vars, var_pages(limits));
        ASSERT_LE(count, asked.count.value_or(count));
        if (count >= asked.count.value_or(1)) continue;
        ASSERT_NE(got.notes.at(0).cause().find("bundles"), std::string_view::npos);
        ASSERT_TRUE(taken + price > pages - pages / 8 || vars + asked.vars > var_pages(limits) ||
                    count == kMaxUnitsPerDevice);
    }
}

TEST(Capacity, NoPoolMakesAListThatTheKubeletWouldDrop) {
    // Each field of the kubelet's Device message has a tag and a length of one byte.
    const size_t id = unit_id("ffffffff:ff:1f.7-sf4294967295", pb::UNIT_KIND_VAR, 16383).size();
    const size_t topology = 2 + 2 + 1 + 5;
    const size_t entry = 2 + (2 + id) + (2 + std::string_view("Unhealthy").size()) + topology;
    for (size_t devices = 0; devices <= 70000; ++devices) {
        ASSERT_LE(max_units_per_device(devices), kMaxUnitsPerDevice);
        ASSERT_LT(devices * max_units_per_device(devices) * entry, 4U << 20) << devices;
    }
    EXPECT_GE(max_units_per_device(8), kMaxAutoTdUnits);
}

}  // namespace
}  // namespace verbshare
