// Placement and counting, under a model of the kubelet's device manager and with no real clock.
#include "plugin/allocation/admission.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;
using test::must;
using Units = std::vector<Unit>;

constexpr pb::UnitKind kTds = pb::UNIT_KIND_TD;
constexpr pb::UnitKind kVars = pb::UNIT_KIND_VAR;
constexpr pb::UnitKind kBundles = pb::UNIT_KIND_BUNDLE;
constexpr uint32_t kTdsPerDevice = 16;

struct Limit {
    pb::UnitKind kind;
    uint32_t size;
};

// A sidecar is a container that is not `init`, and comes before one that is.
struct ModelContainer {
    std::vector<Limit> limits;  // in the order in which the kubelet asks
    bool init = false;
    std::array<Units, 3> units;  // by kind

    size_t devices() const {
        DeviceCounts counts = count_by_device(units[kTds]);
        counts.merge(count_by_device(units[kVars]));
        return counts.size();
    }
};
using ModelPod = std::vector<ModelContainer>;

// What the scheduler counts for a pod.
uint32_t scheduled(const ModelPod& pod, pb::UnitKind kind) {
    uint32_t running = 0;
    uint32_t most = 0;
    for (const ModelContainer& container : pod) {
        const auto limit = std::ranges::find(container.limits, kind, &Limit::kind);
        const uint32_t size = limit == container.limits.end() ? 0 : limit->size;
        most = std::max(most, running + size);
        if (!container.init) running += size;
    }
    return most;
}

class ModelNode {
public:
    ModelNode(int devices, uint32_t vars, pb::Placement placement = pb::PLACEMENT_PACK) {
        for (const pb::UnitKind kind : {kTds, kVars, kBundles}) {
            pb::Resource& resource = resources_[kind];
            resource.set_name("rdma/p-" + std::string(kind_name(kind)));
            resource.set_kind(kind);
            resource.set_placement(placement);
            for (int device = 0; device < (kind == kBundles ? 1 : devices); ++device) {
                pb::Offer& offer = *resource.add_offers();
                if (kind != kBundles) offer.set_address(std::string(1, 'a' + device));
                offer.set_units(kind == kVars ? vars : kTdsPerDevice);
            }
        }
        must(state_.create());
        write_checkpoint();
        restart_plugin();
    }

    void restart_plugin() {
        admission_.emplace(directory_.path());
        tracker_.emplace(state_);
        must(tracker_->load(tick()));
        list();
    }

    Units free(pb::UnitKind kind) const {
        std::set<Unit> units;
        for (const pb::Offer& offer : resources_[kind].offers()) {
            for (uint32_t index = 0; index < offer.units(); ++index) {
                units.insert({offer.address(), kind, index});
            }
        }
        for (const auto& [name, pod] : pods) {
            for (const ModelContainer& container : pod) {
                for (const Unit& unit : container.units[kind]) {
                    units.erase(unit);
                }
            }
        }
        return {units.begin(), units.end()};
    }

    bool fits(const ModelPod& pod) const {
        const auto has_room = [&](auto kind) { return scheduled(pod, kind) <= free(kind).size(); };
        return has_room(kTds) && has_room(kVars) && has_room(kBundles);
    }

    // `before` is called ahead of each container.
    const ModelPod& admit(const std::string& name, const ModelPod& spec,
                          const std::function<void()>& before = nullptr) {
        ModelPod& pod = pods[name] = spec;
        std::array<std::set<Unit>, 3> reusable;
        for (ModelContainer& container : pod) {
            if (before) before();
            for (const auto& [kind, size] : container.limits) {
                // The kubelet takes any of them.
                Units units(reusable[kind].begin(), reusable[kind].end());
                std::ranges::shuffle(units, random);
                if (units.size() < size) units = prefer(kind, units, size);
                units.resize(size);
                std::ranges::sort(units);
                allocate(name, kind, units);
                container.units[kind] = units;
                for (const Unit& unit : units) {
                    reusable[kind].erase(unit);
                    if (container.init) reusable[kind].insert(unit);
                }
            }
            if (!container.limits.empty()) write_checkpoint();
        }
        return pod;
    }

    void start(const std::string& name) {
        for (const ModelContainer& container : pods.at(name)) {
            for (const auto& [kind, size] : container.limits) {
                const Owners owners = list();
                must(tracker_->start(resources_[kind].name(), container.units[kind], &owners,
                                     tick()));
            }
        }
    }

    Owners list(Clock::duration after = {}) {
        now_ += after;
        Owners owners = pod_resources();
        if (has_pod_resources) tracker_->note_owners(owners);
        return owners;
    }

    // The units that the agent is told are in use, by the name that it is given for their pod.
    std::map<std::string, size_t> counted(pb::UnitKind kind) const {
        std::map<std::string, std::set<Unit>> units;
        const pb::UseRequest uses = tracker_->uses();
        for (const pb::UseRequest::Grant& use : uses.grants()) {
            const Units& granted = grants_.at(use.name());
            if (!use.in_use() || granted.front().kind != kind) continue;
            units[use.owner().pod()].insert(granted.begin(), granted.end());
        }
        std::map<std::string, size_t> counts;
        for (const auto& [pod, some] : units) {
            counts[pod] = some.size();
        }
        return counts;
    }

    std::map<std::string, ModelPod> pods;
    bool has_pod_resources = true;
    std::mt19937 random{test::seed()};

private:
    Clock::time_point tick() { return now_ += 1ms; }

    void write_checkpoint() const { must(replace_file(directory_ / kKubeletCheckpoint, "", 0600)); }

    Owners pod_resources() {
        Owners owners{.asked = tick()};
        for (const auto& [name, pod] : pods) {
            const size_t before = owners.containers.size();
            for (const ModelContainer& container : pod) {
                Owner owner;
                owner.container.set_pod(name);
                owner.container.set_name("listed");
                for (const Units& units : container.units) {
                    if (!units.empty()) owner.units[resources_[units[0].kind].name()] = units;
                }
                if (!container.init && !owner.units.empty()) owners.containers.push_back(owner);
            }
            if (owners.containers.size() == before) owners.pods_without_units.insert({"", name});
        }
        return owners;
    }

    // As DevicePlugin::prefer does.
    Units prefer(pb::UnitKind kind, Units reused, uint32_t size) {
        PlacementRequest request{free(kind), std::move(reused), size, resources_[kind].placement()};
        request.available.insert(request.available.end(), request.required.begin(),
                                 request.required.end());
        std::ranges::sort(request.available);
        std::ranges::sort(request.required);
        const std::string& name = resources_[kind].name();
        const Owners owners = pod_resources();
        tracker_->note_request(name, request.available, request.required,
                               has_pod_resources ? &owners : nullptr);
        if (kind != kBundles) {
            const pb::Resource& sibling = resources_[kind == kTds ? kVars : kTds];
            request.sibling = sibling_hints(sibling, admission_->devices_of(sibling.name(), name),
                                            tracker_->usage(sibling));
        }
        return must(place(request));
    }

    void allocate(const std::string& pod, pb::UnitKind kind, const Units& units) {
        pb::GrantRecord record = make_record(resources_[kind], units);
        record.set_allocated_unix_nanos(tick().time_since_epoch().count());
        const std::string name = pod + "-" + std::to_string(grants_.size());
        grants_[name] = units;
        directory_.write(state_.grants() / name / kGrantRecordFile, encode_state(record));
        admission_->note_allocated(record.resource(), units);
        tracker_->add(name, record, now_);
        for (const std::string& over : list_directory(state_.over())) {  // as the agent does
            remove_tree(state_.grants() / over);
            remove_tree(state_.over() / over);
        }
    }

    test::TempDir directory_;
    StateDir state_{directory_ / "state"};
    std::array<pb::Resource, 3> resources_;
    std::map<std::string, Units> grants_;
    std::optional<Admission> admission_;
    std::optional<GrantTracker> tracker_;
    Clock::time_point now_ = Clock::time_point() + 1h;
};

using Counts = std::map<std::string, size_t>;

std::vector<Limit> in_order(int order, Limit first, Limit second) {
    return order == 0 ? std::vector{first, second} : std::vector{second, first};
}

TEST(Admission, AContainerDoesNotFollowThePodBeforeItToADeviceWithNoVar) {
    for (const bool has_pod_resources : {true, false}) {
        for (const int order : {0, 1}) {
            ModelNode node(2, 1);
            node.has_pod_resources = has_pod_resources;
            node.admit("var", {{{{kVars, 1}}}});
            EXPECT_EQ(node.admit("both", {{in_order(order, {kTds, 4}, {kVars, 1})}})[0].devices(),
                      1);
        }
    }
}

TEST(Admission, AVarGoesBesideTheInitContainersUnitsThatItsContainerWillReuse) {
    for (const int order : {0, 1}) {
        ModelNode node(2, 2, pb::PLACEMENT_SPREAD);
        const ModelPod& pod = node.admit(
            "pod", {{{{kTds, 12}}, true}, {{{kTds, 1}}}, {in_order(order, {kTds, 2}, {kVars, 1})}});
        EXPECT_EQ(pod[2].devices(), 1);
    }
}

TEST(Admission, AnInitContainersUnitsAreNoRoom) {
    ModelNode node(2, 2);
    node.admit("first", {{{{kTds, 16}}, true}, {{{kTds, 1}}}});
    EXPECT_EQ(node.admit("second", {{{{kVars, 1}, {kTds, 4}}}})[0].devices(), 1);
}

TEST(Admission, PackFillsOneDeviceWhileItHasRoomForALikelyRequest) {
    ModelNode node(4, 8);
    for (int pod = 0; pod < 8; ++pod) {
        const int order = pod < 4 ? pod % 2 : 0;
        node.admit(std::to_string(pod), {{in_order(order, {kTds, 2}, {kVars, 1})}});
    }
    EXPECT_FALSE(count_by_device(node.free(kTds)).contains("a"));
}

// Containers ask for one kind or both, in either order, and pods come and go with no pause.
void check_placement(pb::Placement placement, uint32_t vars_per_device) {
    ModelNode node(3, vars_per_device, placement);
    std::mt19937& random = node.random;
    const auto up_to = [&](uint32_t most) { return static_cast<uint32_t>(1 + random() % most); };
    std::array<int, 2> had_room{};  // by the kind that came first
    for (int round = 0; round < test::rounds(300, 20000); ++round) {
        SCOPED_TRACE("round " + std::to_string(round) + " of seed " + std::to_string(test::seed()));
        ModelPod spec(up_to(2));
        for (ModelContainer& container : spec) {
            container.limits = in_order(random() % 2, {kTds, up_to(12)}, {kVars, up_to(2)});
            if (random() % 3 == 0) container.limits.pop_back();
        }
        while (!node.fits(spec) && !node.pods.empty()) {
            node.pods.erase(std::next(node.pods.begin(), random() % node.pods.size()));
        }
        if (!node.fits(spec)) continue;
        if (random() % 20 == 0) node.restart_plugin();

        std::vector<std::array<DeviceCounts, 2>> free;  // before each container, by kind
        std::vector<std::array<size_t, 2>> likely;
        const ModelPod& pod = node.admit(std::to_string(round), spec, [&] {
            free.push_back({count_by_device(node.free(kTds)), count_by_device(node.free(kVars))});
            auto& most = likely.emplace_back(std::array<size_t, 2>{kTdsPerDevice / 2, 1});
            for (const auto& [name, other] : node.pods) {
                for (const ModelContainer& container : other) {
                    most[kTds] = std::max(most[kTds], container.units[kTds].size());
                    most[kVars] = std::max(most[kVars], container.units[kVars].size());
                }
            }
        });
        for (size_t index = 0; index < pod.size(); ++index) {
            const std::vector<Limit>& limits = pod[index].limits;
            const auto has_room = [&](const std::string& device) {
                return std::ranges::all_of(limits, [&](const Limit& limit) {
                    return free[index][limit.kind][device] >= limit.size;
                });
            };
            const bool foreseen =
                limits.size() == 1 || limits[1].size <= likely[index][limits[1].kind];
            if (foreseen ? has_room("a") || has_room("b") || has_room("c")
                         : has_room(pod[index].units[limits[0].kind][0].address)) {
                ASSERT_EQ(pod[index].devices(), 1) << "container " << index;
                had_room[limits[0].kind] += limits.size() == 2 ? 1 : 0;
            }
        }
    }
    EXPECT_THAT(had_room, testing::Each(testing::Gt(10)));
}

TEST(Admission, BackToBackContainersAreWholeWheneverADeviceHasRoom) {
    for (const pb::Placement placement : {pb::PLACEMENT_PACK, pb::PLACEMENT_SPREAD}) {
        for (const uint32_t vars_per_device : {1, 4}) {
            check_placement(placement, vars_per_device);
        }
    }
}

TEST(InitContainers, APodThatArrivedWithAnotherIsCountedButNotNamed) {
    ModelNode node(1, 1);
    node.pods["web"];
    node.admit("job", {{{{kTds, 16}}, true}, {}});
    node.list(1h);
    EXPECT_EQ(node.counted(kTds), (Counts{{"", 16}}));
    node.pods.erase("job");
    node.list();
    EXPECT_EQ(node.counted(kTds), Counts());
}

TEST(InitContainers, UnitsOfAnotherKindTellWhichOfTwoPodsItIs) {
    ModelNode node(1, 1);
    node.pods["web"];
    node.admit("job", {{{{kVars, 1}}, true}, {{{kTds, 1}}}});
    node.pods.erase("web");
    node.list(1h);
    EXPECT_EQ(node.counted(kVars), (Counts{{"job", 1}}));
}

TEST(InitContainers, AFinishedPodThatAnOlderKubeletStillListsHasNone) {
    ModelNode node(1, 1);
    node.admit("job", {{{{kVars, 1}}, true}, {{{kTds, 1}}}});
    node.list();
    node.pods["job"] = {};
    node.list();
    EXPECT_EQ(node.counted(kVars), Counts());
}

TEST(InitContainers, SharedUnitsTellThePodThoughItsArrivalWasMissed) {
    ModelNode node(1, 1);
    node.has_pod_resources = false;
    node.admit("job", {{{{kTds, 16}}, true}, {{{kTds, 2}}, true}, {{{kTds, 1}}}});
    node.has_pod_resources = true;
    node.restart_plugin();
    EXPECT_EQ(node.counted(kTds), (Counts{{"job", 16}}));
}

TEST(InitContainers, AListThatARestartingKubeletLeavesEmptyLosesNothing) {
    ModelNode node(1, 1);
    node.admit("job", {{{{kTds, 16}}, true}, {}});
    node.list();
    auto pods = std::exchange(node.pods, {});
    node.list(1h);
    node.pods = std::move(pods);
    node.list();
    EXPECT_EQ(node.counted(kTds), (Counts{{"job", 16}}));
}

TEST(InitContainers, ALaterPodOfTheSameNameDoesNotBringItsUnitsBack) {
    ModelNode node(1, 1);
    node.pods["web"];
    node.list();
    node.admit("job", {{{{kTds, 16}}, true}, {}});
    node.list();
    node.pods.erase("job");
    node.list();
    node.pods["job"];
    node.restart_plugin();
    EXPECT_EQ(node.counted(kTds), Counts());
}

ModelPod random_pod(std::mt19937& random) {
    ModelPod pod(1 + random() % 4);
    for (ModelContainer& container : pod) {
        container.init = &container != &pod.back() && random() % 3 != 0;
        for (const pb::UnitKind kind : {kTds, kVars, kBundles}) {
            const uint32_t size = 1 + random() % (kind == kVars ? 2 : 6);
            if (random() % 3 == 0) container.limits.push_back({kind, size});
        }
        std::ranges::shuffle(container.limits, random);
    }
    return pod;
}

// A pod comes back under its name, as a StatefulSet's does, and may go before it has started.
TEST(InitContainers, EachPodCountsAsTheSchedulerCountsItForAsLongAsItLives) {
    std::mt19937 random(test::seed());
    for (int run = 0; run < test::rounds(25, 2000); ++run) {
        ModelNode node(2, 3);
        std::array<ModelPod, 5> specs;
        std::ranges::generate(specs, [&] { return random_pod(random); });
        for (int step = 0; step < 30; ++step) {
            SCOPED_TRACE(testing::Message() << "step " << step << " of run " << run);
            const size_t slot = random() % specs.size();
            const std::string name = std::to_string(slot);
            node.pods.erase(name);
            if (random() % 3 != 0 && node.fits(specs[slot])) {
                node.admit(name, specs[slot]);
                if (random() % 4 != 0) node.start(name);
            }
            node.list(1s * (random() % 2000));
            if (random() % 4 == 0) node.restart_plugin();
            for (const pb::UnitKind kind : {kTds, kVars, kBundles}) {
                Counts expected;
                for (const auto& [live, pod] : node.pods) {
                    if (scheduled(pod, kind) > 0) expected[live] = scheduled(pod, kind);
                }
                ASSERT_EQ(node.counted(kind), expected) << kind_name(kind);
            }
        }
    }
}

}  // namespace
}  // namespace verbshare::plugin
