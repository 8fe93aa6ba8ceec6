#include "proto/placement.h"

#include <gtest/gtest.h>

#include <random>

#include "plugin/allocation/sibling_guesser.h"
#include "tests/support/checks.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;
using test::must;
using Devices = std::set<std::string>;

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

// Admits containers as the kubelet does, on four devices with 16 TD units and 2 VAR units each.
class ModelNode {
public:
    explicit ModelNode(pb::Placement placement) {
        for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
            pb::Resource& resource = resources_[kind];
            resource.set_name(std::string(kind_name(kind)));
            resource.set_placement(placement);
            for (const char* address : {"a", "b", "c", "d"}) {
                resource.add_offers()->set_address(address);
                resource.mutable_offers()->rbegin()->set_units(kind == pb::UNIT_KIND_TD ? 16 : 2);
            }
        }
    }

    std::vector<Unit> free(pb::UnitKind kind) const {
        const uint32_t each = resources_[kind].offers(0).units();
        auto units = units_on({{"a", each}, {"b", each}, {"c", each}, {"d", each}}, kind);
        for (const Owner& owner : owners.containers) {
            const auto held = owner.units.find(resources_[kind].name());
            if (held == owner.units.end()) continue;
            std::erase_if(units, [&](const Unit& unit) {
                return std::ranges::binary_search(held->second, unit);
            });
        }
        return units;
    }

    // A TD request is for 4 units, and a VAR request for 1.
    Devices admit(const std::vector<pb::UnitKind>& kinds, Clock::duration pause) {
        now_ += pause;
        owners.containers.emplace_back();
        Devices devices;
        for (const pb::UnitKind kind : kinds) {
            now_ += 2ms;
            const pb::Resource& resource = resources_[kind];
            admissions_.note_available(resource.name(), free(kind));
            auto units =
                must(place({.available = free(kind),
                            .size = kind == pb::UNIT_KIND_TD ? 4U : 1U,
                            .placement = resource.placement(),
                            .sibling = admissions_.hints(resource, resources_[1 - kind],
                                                         listed ? &owners : nullptr, now_)}));
            std::ranges::sort(units);
            admissions_.note_allocated(resource.name(), units, now_);
            owners.containers.back().units[resource.name()] = units;
            devices.insert({units.front().address, units.back().address});
        }
        return devices;
    }

    Owners owners;
    bool listed = true;

private:
    std::array<pb::Resource, 2> resources_;
    SiblingGuesser admissions_;
    Clock::time_point now_ = Clock::time_point() + 1h;
};

constexpr pb::UnitKind kTd = pb::UNIT_KIND_TD;
constexpr pb::UnitKind kVar = pb::UNIT_KIND_VAR;

TEST(SiblingGuesser, WithoutPodResourcesTheNearerCallIsTheSameContainers) {
    ModelNode pairs(pb::PLACEMENT_SPREAD);
    pairs.listed = false;
    EXPECT_EQ(pairs.admit({kTd, kVar}, 20ms), Devices{"a"});
    EXPECT_EQ(pairs.admit({kTd, kVar}, 20ms), Devices{"b"});

    ModelNode mixed(pb::PLACEMENT_SPREAD);
    mixed.listed = false;
    mixed.admit({kTd}, 20ms);
    EXPECT_EQ(mixed.admit({kVar, kTd}, 20ms).size(), 1);
}

TEST(SiblingGuesser, AnOldAllocationIsNotFollowed) {
    ModelNode node(pb::PLACEMENT_SPREAD);
    node.admit({kVar}, 1min);
    EXPECT_EQ(node.admit({kVar}, 1min), Devices{"b"});
    EXPECT_EQ(node.admit({kTd}, 1min), Devices{"a"});
}

TEST(SiblingGuesser, BothKindsShareADeviceWheneverOneHasRoomForBoth) {
    std::mt19937 random(test::seed());
    for (const pb::Placement placement : {pb::PLACEMENT_PACK, pb::PLACEMENT_SPREAD}) {
        ModelNode node(placement);
        node.admit({kTd, kVar}, 0s);
        bool last_had_both = true;
        int checked = 0;
        for (int round = 0; round < test::rounds(500, 200000); ++round) {
            auto& containers = node.owners.containers;
            const DeviceCounts tds = count_by_device(node.free(kTd));
            const DeviceCounts vars = count_by_device(node.free(kVar));
            if (tds.empty() || vars.empty() || (random() % 3 == 0 && containers.size() > 1)) {
                containers.erase(containers.begin() + random() % (containers.size() - 1));
                continue;
            }
            std::vector kinds{kTd, kVar};
            std::ranges::shuffle(kinds, random);
            if (random() % 3 == 0) kinds.pop_back();
            // Right after a container of one kind, the next cannot be told from its second call.
            const Devices devices = node.admit(kinds, last_had_both ? 1ms : 6s);
            last_had_both = kinds.size() == 2;
            if (std::ranges::any_of(vars,
                                    [&](const auto& var) { return tds.contains(var.first); })) {
                ASSERT_EQ(devices.size(), 1) << "in round " << round;
                ++checked;
            }
        }
        EXPECT_GT(checked, 100);
    }
}

}  // namespace
}  // namespace verbshare::plugin
