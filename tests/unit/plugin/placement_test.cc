#include "proto/placement.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/support/checks.h"

namespace verbshare::plugin {
namespace {

using test::must;

std::vector<Unit> units_on(const DeviceCounts& counts, pb::UnitKind kind = pb::UNIT_KIND_TD) {
    std::vector<Unit> units;
    for (const auto& [address, count] : counts) {
        for (uint32_t index = 0; index < count; ++index) {
            units.push_back({address, kind, index});
        }
    }
    return units;
}

DeviceCounts placed(const PlacementRequest& request) {
    return count_by_device(must(place(request)));
}

TEST(Placement, PackTakesTheFullestDeviceThatFitsAndSpreadTheEmptiest) {
    const auto free = units_on({{"a", 2}, {"b", 5}, {"c", 9}});
    EXPECT_EQ(placed({.available = free, .size = 3}), (DeviceCounts{{"b", 3}}));
    EXPECT_EQ(placed({.available = free, .size = 3, .placement = pb::PLACEMENT_SPREAD}),
              (DeviceCounts{{"c", 3}}));
}

TEST(Placement, ARequestThatNoDeviceHoldsTakesTheFewest) {
    EXPECT_EQ(placed({.available = units_on({{"a", 2}, {"b", 5}, {"c", 9}}), .size = 11}),
              (DeviceCounts{{"a", 2}, {"c", 9}}));
}

TEST(Placement, ReusedUnitsOfAnInitContainerChooseTheDevice) {
    const auto free = units_on({{"a", 3}, {"b", 9}});
    EXPECT_EQ(placed({.available = free, .required = {free.back()}, .size = 3}),
              (DeviceCounts{{"b", 3}}));
}

TEST(Placement, FollowsTheOtherKindUnlessThatWouldSplitTheRequest) {
    const auto free = units_on({{"a", 4}, {"b", 9}, {"c", 2}});
    EXPECT_EQ(placed({.available = free, .size = 3, .sibling = {.devices = {"b"}}}),
              (DeviceCounts{{"b", 3}}));
    EXPECT_EQ(placed({.available = free, .size = 3, .sibling = {.devices = {"c"}}}),
              (DeviceCounts{{"a", 3}}));
}

TEST(Placement, AvoidsADeviceWithNoRoomForTheOtherKind) {
    EXPECT_EQ(placed({.available = units_on({{"a", 4}, {"b", 9}}),
                      .size = 3,
                      .sibling = {.room = {{"a", 0}, {"b", 1}}}}),
              (DeviceCounts{{"b", 3}}));
}

TEST(Placement, ImpossibleSizesAreRefused) {
    const auto free = units_on({{"a", 2}});
    EXPECT_EQ(place({.available = free, .size = 3}).code(), EINVAL);
    EXPECT_EQ(place({.available = free, .required = free, .size = 1}).code(), EINVAL);
}

PlacementRequest random_request(std::mt19937& random) {
    PlacementRequest request{.placement = static_cast<pb::Placement>(random() % 3)};
    const bool reuses = random() % 3 == 0;
    for (const Unit& unit : units_on({{"a", 12}, {"b", 3}, {"c", 8}, {"d", 12}})) {
        if (random() % 3 == 0) continue;
        request.available.push_back(unit);
        if (reuses && random() % 10 == 0) request.required.push_back(unit);
        request.sibling.room[unit.address] = random() % 3;
    }
    if (random() % 2 == 0) request.sibling.devices = {std::string(1, 'a' + random() % 4)};
    request.size = request.required.size() +
                   random() % (request.available.size() - request.required.size() + 1);
    return request;
}

size_t fewest_devices(const PlacementRequest& request) {
    std::multiset<uint32_t, std::greater<>> sizes;
    for (const auto& [address, count] : count_by_device(request.available)) {
        sizes.insert(count);
    }
    size_t devices = 0;
    size_t units = 0;
    for (auto size = sizes.begin(); units < request.size; ++size, ++devices) {
        units += *size;
    }
    return devices;
}

TEST(Placement, AnyRequestGetsItsSizeOfDistinctAvailableUnitsOnTheFewestDevices) {
    std::mt19937 random(test::seed());
    for (int round = 0; round < test::rounds(3000, 300000); ++round) {
        SCOPED_TRACE(round);
        const PlacementRequest request = random_request(random);
        std::vector<Unit> chosen = must(place(request));
        std::ranges::sort(chosen);
        ASSERT_EQ(chosen.size(), request.size);
        ASSERT_TRUE(std::ranges::includes(request.available, chosen));
        ASSERT_TRUE(std::ranges::includes(chosen, request.required));
        if (!request.required.empty() || chosen.empty()) continue;

        const size_t fewest = fewest_devices(request);
        if (request.sibling.devices.empty() || fewest == 1) {
            ASSERT_EQ(count_by_device(chosen).size(), fewest);
        }
        for (const std::string& device : request.sibling.devices) {
            if (count_by_device(request.available)[device] < request.size) continue;
            ASSERT_EQ(chosen.front().address, device);
        }
    }
}

}  // namespace
}  // namespace verbshare::plugin
