// The DRA driver's decisions, and its files with no agent.

#include <gmock/gmock.h>
#include <google/protobuf/util/json_util.h>
#include <sys/file.h>

#include <random>

#include "base/host/log.h"
#include "base/host/printable.h"
#include "kube/api_client.h"
#include "kube/dra/cdi_spec.h"
#include "kube/dra/claim_grants.h"
#include "kube/dra/slices.h"
#include "proto/problem.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::kube {
namespace {

using test::must;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

const std::array<std::string, 2> kNics{"0000:3b:00.0", "0000:af:00.0"};

// The claimable pool mlx5, with so many units on each of kNics.
pb::Inventory inventory_with(uint32_t tds, uint32_t vars) {
    pb::Inventory inventory;
    for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
        pb::Resource& resource = *inventory.add_claimable();
        resource.set_name(std::string("mlx5:") + capacity_name(kind));
        resource.set_pool("mlx5");
        resource.set_kind(kind);
        for (const std::string& address : kNics) {
            pb::Offer& offer = *resource.add_offers();
            offer.set_address(address);
            offer.set_units(kind == pb::UNIT_KIND_TD ? tds : vars);
            offer.set_node("uverbs0");
        }
    }
    return inventory;
}

pb::Offer& first_offer(pb::Inventory& inventory, pb::UnitKind kind = pb::UNIT_KIND_TD) {
    return *inventory.mutable_claimable(kind)->mutable_offers(0);
}

k8s::ResourceSlice::Device first_device(const pb::Inventory& inventory) {
    return slices_of(inventory, "n").begin()->second.spec().devices(0);
}

std::string json_of(const Api::Message& message) {
    std::string json;
    EXPECT_TRUE(google::protobuf::util::MessageToJsonString(message, &json).ok());
    return json;
}

k8s::ResourceClaim::Devices& devices_in(k8s::ResourceClaim& claim) {
    return *claim.mutable_status()->mutable_allocation()->mutable_devices();
}

k8s::ResourceClaim::Result& allocate(k8s::ResourceClaim& claim, const std::string& request,
                                     size_t nic, uint32_t tds, uint32_t vars) {
    k8s::ResourceClaim::Result& result = *devices_in(claim).add_results();
    result.set_request(request);
    result.set_driver("verbshare");
    result.set_pool(slice_name("n", kNics.at(nic)));
    result.set_device(device_name(kNics.at(nic)));
    (*result.mutable_consumed_capacity())["threadDomains"] = std::to_string(tds);
    (*result.mutable_consumed_capacity())["vars"] = std::to_string(vars);
    return result;
}

void configure(k8s::ResourceClaim& claim, const std::string& parameters,
               const std::string& requests = "", const std::string& driver = "verbshare") {
    const std::string json = R"({"requests": [)" + requests + R"(], "opaque": {"driver": ")" +
                             driver + R"(", "parameters": )" + parameters + "}}";
    ASSERT_TRUE(
        google::protobuf::util::JsonStringToMessage(json, devices_in(claim).add_config()).ok());
}

// As in "rx mlx5:vars 0000:3b:00.0=1 preload", or else the one error.
std::vector<std::string> needs_in(const k8s::ResourceClaim& claim,
                                  const pb::Inventory& inventory = inventory_with(8, 2)) {
    const auto needs = needs_of(claim, inventory, "n");
    if (!needs) {
        EXPECT_NE(needs.error().fix(), "");
        return {sentence_of(problem_of(needs.error()))};
    }
    std::vector<std::string> lines;
    for (const Need& need : *needs) {
        Text<255> line(need.request, " ", need.resource.name());
        for (const auto& [address, count] : need.counts) {
            line.append(" ", address, "=", count);
        }
        lines.emplace_back(line.append(need.resource.preload() ? " preload" : "").view());
    }
    return lines;
}

TEST(Slices, EachNicIsOneDeviceThatClaimsShare) {
    pb::Inventory inventory = inventory_with(2000, 2);
    pb::Traits& traits = *first_offer(inventory).mutable_traits();
    traits.set_pcie_root("pci0000:3a");
    traits.set_link_type("ether");
    traits.set_model("ConnectX-7");
    traits.set_firmware("28.39.1002");
    traits.add_interfaces("bond0");
    traits.add_interfaces("p0");
    const Slices slices = slices_of(inventory, "n");
    ASSERT_THAT(slices, SizeIs(2));
    const std::string json = json_of(slices.at("n-verbshare-nic-0000-3b-00-0"));
    for (const char* part :
         {R"("apiVersion":"resource.k8s.io/v1","kind":"ResourceSlice")", R"("driver":"verbshare")",
          R"("pool":{"name":"n-verbshare-nic-0000-3b-00-0","resourceSliceCount":1})",
          R"("nodeName":"n")", R"("name":"nic-0000-3b-00-0")", R"("allowMultipleAllocations":true)",
          R"("threadDomains":{"value":"2k","requestPolicy":{"default":"1",)",
          R"("vars":{"value":"2","requestPolicy":{"default":"0",)",
          R"("default":"1","validRange":{"min":"0"}})",
          R"("resource.kubernetes.io/pcieRoot":{"string":"pci0000:3a"})",
          R"("resource.kubernetes.io/pciBusID":{"string":"0000:3b:00.0"})",
          R"("address":{"string":"0000:3b:00.0"})", R"("pool":{"string":"mlx5"})",
          R"("numaNode":{"int":0})", R"("linkType":{"string":"ether"})",
          R"("model":{"string":"ConnectX-7"})", R"("firmware":{"string":"28.39.1002"})",
          R"("interface":{"string":"bond0"})", R"("blueFlame":{"bool":false})"}) {
        EXPECT_THAT(json, HasSubstr(part));
    }
}

TEST(Slices, WhatANicLacksIsLeftOutOrEmpty) {
    pb::Inventory inventory = inventory_with(8, 0);
    first_offer(inventory).set_address("0000:3b:00.0-sf88");
    first_offer(inventory).mutable_traits()->set_firmware(std::string(65, '9'));
    EXPECT_THAT(
        json_of(first_device(inventory)),
        AllOf(HasSubstr(R"("name":"nic-0000-3b-00-0-sf88")"),
              Not(HasSubstr("resource.kubernetes.io")), HasSubstr(R"("interface":{"string":""})"),
              HasSubstr(R"("firmware":{"string":""})"),
              HasSubstr(R"("vars":{"value":"0","requestPolicy":{"default":"0",)"
                        R"("validRange":{"min":"0"}}})")));
}

TEST(Slices, OnlyHealthyUnitsOfClaimablePoolsCount) {
    pb::Inventory inventory = inventory_with(2, 1);
    first_offer(inventory).add_unhealthy(0);
    EXPECT_EQ(first_device(inventory).capacity().at("threadDomains").value(), "1");
    first_offer(inventory).add_unhealthy(1);
    EXPECT_EQ(first_device(inventory).capacity().at("threadDomains").value(), "0");
    first_offer(inventory, pb::UNIT_KIND_VAR).add_unhealthy(0);
    EXPECT_THAT(slices_of(inventory, "n"),
                ElementsAre(testing::Key("n-verbshare-nic-0000-af-00-0")));

    inventory.set_broken("the disk is full");
    EXPECT_THAT(slices_of(inventory, "n"), IsEmpty());
    inventory.clear_broken();
    inventory.mutable_resources()->Swap(inventory.mutable_claimable());
    EXPECT_THAT(slices_of(inventory, "n"), IsEmpty());
}

TEST(Slices, ABareClaimGetsAVarOnlyOnANicThatHasNoTdUnitsAtAll) {
    pb::Inventory inventory = inventory_with(1, 1);
    const auto defaults = [&] {
        const auto capacity = first_device(inventory).capacity();
        return capacity.at("threadDomains").request_policy().default_() + " " +
               capacity.at("vars").request_policy().default_();
    };
    first_offer(inventory).add_unhealthy(0);
    EXPECT_EQ(defaults(), "1 0");
    inventory.mutable_claimable()->DeleteSubrange(0, 1);
    EXPECT_EQ(defaults(), "0 1");
}

TEST(Slices, ANodeOfAnyNameGetsNamesOfItsOwnThatKubernetesTakes) {
    const std::string label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    const auto is_subdomain = testing::MatchesRegex(label + "(\\." + label + ")*");
    std::set<std::string> names;
    for (const size_t start : {1, 157, 158, 159, 160, 161, 250}) {
        for (const char* end : {"", ".a", ".b", "--a"}) {
            const std::string name =
                slice_name(std::string(start, 'n') + end, "10000:3B:00.0-sf4294967295");
            EXPECT_THAT(name, is_subdomain);
            EXPECT_TRUE(is_object_name(name)) << name;
            EXPECT_TRUE(names.insert(name).second) << name;
        }
    }
}

TEST(Quantity, IsAWholeNumberThatADeviceCanHave) {
    const std::map<std::string, uint32_t> counts{{"0", 0},       {"8", 8},      {"2k", 2000},
                                                 {"1Ki", 1024},  {"1e3", 1000}, {"1.5k", 1500},
                                                 {"16Ki", 16384}};
    for (const auto& [text, count] : counts) {
        EXPECT_EQ(parse_quantity(text), count) << text;
    }
    for (const char* text : {"", "k", "-1", "1.5", "500m", "16385", "17k", "1M", "1E", "1e999",
                             "4294967297", "inf", "nan", "0x10", " 1", "1 ", "1ki"}) {
        EXPECT_EQ(parse_quantity(text), std::nullopt) << text;
    }
}

TEST(Runtime, HasCdiOnlyIfItIsOnByDefault) {
    for (const char* version :
         {"containerd://2.0.0", "containerd://2.1.4-k3s1", "containerd://10.0", "cri-o://1.34.1"}) {
        EXPECT_TRUE(check_cdi(version)) << version;
    }
    for (const char* version : {"containerd://1.7.24", "containerd://1.6.20~ds1", "containerd://",
                                "containerd://Unknown", "containerd", "docker://28.0.1", "", "."}) {
        const Result<> checked = check_cdi(version);
        ASSERT_FALSE(checked) << version;
        EXPECT_THAT(checked.error().message.c_str(), HasSubstr("dra.runtimeHasCDI=true"));
    }
}

TEST(Needs, AreOneForEachRequestAndKind) {
    k8s::ResourceClaim claim;
    allocate(claim, "rx/big", 0, 2, 1);
    allocate(claim, "rx/big", 1, 3, 0);
    allocate(claim, "rx/big", 1, 1, 0);
    allocate(claim, "tx", 0, 0, 1);
    allocate(claim, "gpu", 0, 0, 0).set_driver("gpu.example.com");
    EXPECT_THAT(needs_in(claim),
                ElementsAre("rx mlx5:threadDomains 0000:3b:00.0=2 0000:af:00.0=4",
                            "rx mlx5:vars 0000:3b:00.0=1", "tx mlx5:vars 0000:3b:00.0=1"));
}

TEST(Needs, TheLastParameterForARequestDecidesItsPreload) {
    k8s::ResourceClaim claim;
    for (const char* request : {"a", "b/x", "c/x", "d/x"}) {
        allocate(claim, request, 0, 1, 0);
    }
    configure(claim, R"({"preload": true})");
    configure(claim, R"({"preload": false})", R"("b", "c/x", "d/y")");
    configure(claim, R"({"preload": false, "sharing": [1]})", "", "gpu.example.com");
    configure(claim, "{}");
    const auto preloaded = HasSubstr("preload");
    EXPECT_THAT(needs_in(claim), ElementsAre(preloaded, Not(preloaded), Not(preloaded), preloaded));
}

TEST(Needs, BadParametersAreRefusedWhateverRequestTheyAreFor) {
    const std::vector<std::pair<std::string, std::string>> cases{
        {R"({"Preload": true})", "unknown parameter \"Preload\""},
        {R"({"preload": true, "kind": "Config"})", "unknown parameter \"kind\""},
        {R"({"preload": "true"})", "not true or false; write one, unquoted"},
        {R"({"preload": 1})", "not true or false"},
        {R"({"preload": null})", "not true or false"},
        {R"(["preload"])", "not a map"},
        {"null", "not a map"}};
    for (const auto& [parameters, complaint] : cases) {
        k8s::ResourceClaim claim;
        allocate(claim, "nic", 0, 1, 0);
        configure(claim, parameters, R"("other")");
        EXPECT_THAT(needs_in(claim), ElementsAre(HasSubstr(complaint))) << parameters;
    }
}

TEST(Needs, AResultThatCannotBecomeALeaseIsRefused) {
    using Allocated = k8s::ResourceClaim::Result;
    const auto tds = [](const char* text) {
        return [text](Allocated& it) { (*it.mutable_consumed_capacity())["threadDomains"] = text; };
    };
    const std::vector<std::pair<std::function<void(Allocated&)>, std::string>> cases{
        {[](Allocated& it) { it.set_admin_access(true); }, "request nic: adminAccess"},
        {[](Allocated& it) { it.clear_consumed_capacity(); }, "gate DRAConsumableCapacity"},
        {tds("0"), "it asks for no unit"},
        {tds("500m"), "threadDomains is 500m; ask for a whole number, up to 16384"},
        {[](Allocated& it) { it.set_pool(slice_name("other", kNics[0])); }, "no longer offers"},
        {[](Allocated& it) { it.set_driver("other"); }, "no device of this driver"}};
    for (const auto& [spoil, complaint] : cases) {
        k8s::ResourceClaim claim;
        spoil(allocate(claim, "nic", 0, 1, 0));
        EXPECT_THAT(needs_in(claim), ElementsAre(HasSubstr(complaint)));
    }
    EXPECT_THAT(needs_in({}), ElementsAre(HasSubstr("no device of this driver")));
}

TEST(Needs, AnyTextOfAClaimLeavesTheErrorPrintableAndItsFixWhole) {
    std::mt19937 random(test::seed());
    const std::array<std::string, 8> pieces{"a", "\n", "\x1b[2J", "é", "𝄞", "\"", "; ", "../"};
    const auto text = [&] {
        std::string made = "x";
        for (size_t left = random() % 400; left > 0; --left) {
            made += pieces[random() % pieces.size()];
        }
        return made;
    };
    for (int round = 0; round < test::rounds(100, 10000); ++round) {
        k8s::ResourceClaim claim;
        k8s::ResourceClaim::Result& result = allocate(claim, text(), 0, 1, 0);
        std::string fix = "; recreate the pod and its claim";
        result.set_pool(text());
        result.set_device(text());
        if (round % 3 == 1) {
            (*result.mutable_consumed_capacity())["threadDomains"] = text();
            fix = "up to 16384";
        } else if (round % 3 == 2) {
            configure(claim, "{" + json_string(text()) + ": true}");
            fix = "`preload: false`";
        }
        const std::string error = needs_in(claim).at(0);
        ASSERT_EQ(printable(error), error);
        ASSERT_THAT(error, testing::EndsWith(fix));
    }
}

TEST(CdiSpec, HasTheEditsInCdisOwnWords) {
    ContainerEdits edits;
    (*edits.mutable_envs())["A"] = "b=\"c\"";
    edits.add_devices()->set_host_path("/dev/infiniband/rdma_cm");
    edits.mutable_devices(0)->set_permissions("rw");
    edits.add_mounts()->set_host_path("/from");
    edits.mutable_mounts(0)->set_container_path("/to");
    edits.mutable_mounts(0)->set_read_only(true);
    edits.add_cdi_devices()->set_name("verbshare/memlock=unlimited");
    const test::TempDir directory;
    CdiSpec spec(directory.path(), "uid");
    EXPECT_THAT(spec.add("0a", edits),
                ElementsAre("verbshare/claim=0a", "verbshare/memlock=unlimited"));
    must(spec.write());
    EXPECT_EQ(must(read_file(directory / "verbshare-claim-uid.json", 4096)),
              R"({"cdiVersion":"0.5.0","kind":"verbshare/claim","devices":[{"name":"0a",)"
              R"("containerEdits":{"env":["A=b=\"c\""],"deviceNodes":[{"path":)"
              R"("/dev/infiniband/rdma_cm","permissions":"rw"}],"mounts":[{"hostPath":"/from",)"
              R"("containerPath":"/to","type":"bind","options":["rbind","rprivate","ro"]}]}}]})");
}

class ClaimFiles : public testing::Test {
protected:
    ClaimFiles() {
        log::configure({.level = "error"});
        must(state.create());
        must(make_directory(cdi_dir, 0700));
    }

    auto provide(ClaimGrants& driver, const k8s::ResourceClaim& claim) const {
        return driver.provide(claim, must(needs_of(claim, inventory, "n")), "",
                              [] { return false; });
    }

    static k8s::ResourceClaim claim_for(const std::string& uid, uint32_t tds) {
        k8s::ResourceClaim claim;
        claim.mutable_metadata()->set_uid(uid);
        allocate(claim, "nic", 0, tds, 0);
        return claim;
    }

    // The records of the grants that are not over, by name.
    std::map<std::string, pb::GrantRecord> live() const {
        std::map<std::string, pb::GrantRecord> records;
        for (const std::string& name : list_directory(state.grants())) {
            if (!exists(state.over() / name))
                must(read_state(state.grants() / name / kGrantRecordFile, records[name]));
        }
        return records;
    }

    // As the agent does.
    void retire() const {
        for (const std::string& name : list_directory(state.over())) {
            remove_tree(state.grants() / name);
            remove_tree(state.over() / name);
        }
    }

    const test::TempDir scratch;
    const StateDir state{scratch / "state"};
    const Path cdi_dir = scratch / "cdi";
    pb::Inventory inventory = inventory_with(8, 3);
    ClaimGrants grants{state, cdi_dir};
};

TEST_F(ClaimFiles, UnitsThatMayStillBeHeldComeLastAndUnhealthyOnesNever) {
    must(provide(grants, claim_for("earlier", 5)));
    must(grants.end("earlier"));
    first_offer(inventory).add_unhealthy(0);
    first_offer(inventory).add_unhealthy(6);
    must(provide(grants, claim_for("later", 3)));
    EXPECT_THAT(live().begin()->second.units(),
                ElementsAre("0000:3b:00.0-td-1", "0000:3b:00.0-td-5", "0000:3b:00.0-td-7"));

    const auto refusal = [this] { return provide(grants, claim_for("third", 4)).error(); };
    EXPECT_EQ(refusal().code, EAGAIN);
    EXPECT_THAT(refusal().message.c_str(),
                HasSubstr("has 3 free threadDomains, and request nic needs 4; an earlier pod"));
    first_offer(inventory).mutable_fault()->mutable_problem()->set_cause("its port is down");
    first_offer(inventory).mutable_fault()->mutable_problem()->set_fix("check the cable");
    EXPECT_THAT(refusal().message.c_str(), HasSubstr("4: its port is down; check the cable"));
}

TEST_F(ClaimFiles, ARenamedPoolAndATornRecordChangeNoClaim) {
    const std::string grant = must(provide(grants, claim_for("kv", 2))).at(0).grant;
    scratch.write("state/grants/" + random_name() + "/record", "torn");
    inventory.mutable_claimable(0)->set_name("renamed:threadDomains");
    ClaimGrants restarted(state, cdi_dir);
    EXPECT_EQ(must(provide(restarted, claim_for("kv", 2))).at(0).grant, grant);
}

TEST_F(ClaimFiles, AGrantThatIsMadeAnewKeepsItsCdiDevicesName) {
    const auto first = must(provide(grants, claim_for("kv", 2))).at(0);
    remove_tree(state.grants() / first.grant);
    const auto second = must(provide(grants, claim_for("kv", 2))).at(0);
    EXPECT_NE(second.grant, first.grant);
    EXPECT_THAT(first.cdi_devices, ElementsAre("verbshare/claim=kv-0"));
    EXPECT_EQ(second.cdi_devices, first.cdi_devices);
}

TEST_F(ClaimFiles, NothingIsMadeForAKubeletThatLeftWhileTheDriverAwaitedItsTurn) {
    const Fd directory = must(open_file(state.grants().c_str(), O_RDONLY | O_DIRECTORY));
    const auto has_its_turn = [&] {
        return flock(directory.get(), LOCK_EX | LOCK_NB) != 0 ||
               flock(directory.get(), LOCK_UN) != 0;
    };
    const k8s::ResourceClaim claim = claim_for("kv", 2);
    EXPECT_EQ(grants.provide(claim, must(needs_of(claim, inventory, "n")), "", has_its_turn).code(),
              ECANCELED);
    EXPECT_THAT(live(), IsEmpty());
}

TEST_F(ClaimFiles, ASpecThatCannotBeWrittenFailsWithTheFixAndTheClaimStillEnds) {
    remove_tree(cdi_dir);
    EXPECT_THAT(provide(grants, claim_for("kv", 2)).error().message.c_str(),
                HasSubstr("make --cdi-dir writable"));
    must(grants.end("kv"));
    EXPECT_THAT(live(), IsEmpty());
}

TEST_F(ClaimFiles, TheAgentStillKnowsItsDirectoryIfTheGrantsAreRemoved) {
    must(provide(grants, claim_for("kv", 2)));
    remove_tree(state.grants());
    EXPECT_TRUE(state.create());
}

// Two drivers take turns at random, and the scheduler may give out more than is free.
TEST_F(ClaimFiles, AnySeriesOfCallsGivesEachClaimItsCountAndNoUnitToTwo) {
    std::mt19937 random(test::seed());
    std::array<std::unique_ptr<ClaimGrants>, 2> drivers;
    std::map<std::string, k8s::ResourceClaim> allocated;
    std::map<std::string, std::vector<std::string>> prepared;  // the grants, by UID
    using Counts = std::map<std::tuple<std::string, pb::UnitKind, std::string>, uint32_t>;
    const auto counts_needed = [&](const std::string& uid) {
        Counts counts;
        for (const Need& need : must(needs_of(allocated.at(uid), inventory, "n"))) {
            for (const auto& [address, count] : need.counts) {
                counts[{need.request, need.resource.kind(), address}] = count;
            }
        }
        return counts;
    };
    int refusals = 0;
    for (int step = 0; step < test::rounds(400, 40000); ++step) {
        SCOPED_TRACE("step " + std::to_string(step) + " of seed " + std::to_string(test::seed()));
        std::unique_ptr<ClaimGrants>& driver = drivers[random() % 2];
        if (!driver || random() % 10 == 0) driver = std::make_unique<ClaimGrants>(state, cdi_dir);
        if (random() % 4 == 0) retire();
        const std::string uid = "uid-" + std::to_string(random() % 5);
        const auto action = random() % 4;
        bool refused = false;
        if (action == 0) {
            must(driver->end(uid));
            allocated.erase(uid);
            prepared.erase(uid);
        } else {
            k8s::ResourceClaim& claim = allocated[uid];
            if (action == 1 || !claim.has_status()) {
                prepared.erase(uid);
                claim.Clear();
                claim.mutable_metadata()->set_uid(uid);
                for (auto left = 1 + random() % 3; left > 0; --left) {
                    const auto bits = random();
                    allocate(claim, bits % 2 == 0 ? "rx" : "tx", bits / 2 % 2, 1 + bits / 4 % 3,
                             bits / 12 % 2);
                }
            }
            const auto provided = provide(*driver, claim);
            refused = !provided;
            if (provided) {
                std::vector<std::string> names;
                std::ranges::transform(*provided, std::back_inserter(names),
                                       &ClaimGrants::Provided::grant);
                ASSERT_EQ(prepared.try_emplace(uid, names).first->second, names);
                ASSERT_TRUE(exists(cdi_dir / ("verbshare-claim-" + uid + ".json")));
            } else {
                ASSERT_EQ(provided.code(), EAGAIN);
                ASSERT_FALSE(prepared.contains(uid));
            }
        }

        std::set<std::string> taken;
        std::map<std::string, Counts> granted;
        std::map<std::pair<pb::UnitKind, std::string>, uint32_t> wanted;
        for (const auto& [name, record] : live()) {
            const pb::ClaimRequest& of = record.claim();
            ASSERT_TRUE(allocated.contains(of.uid()));
            for (const std::string& id : record.units()) {
                ASSERT_TRUE(taken.insert(id).second) << id;
                const Unit unit = must(parse_unit(id));
                ASSERT_LT(unit.index, first_offer(inventory, unit.kind).units());
                ++granted[of.uid()][{of.request(), unit.kind, unit.address}];
                if (of.uid() != uid) ++wanted[{unit.kind, unit.address}];
            }
        }
        for (const auto& [each, names] : prepared) {
            ASSERT_EQ(granted[each], counts_needed(each));
        }
        if (!refused) continue;
        ++refusals;
        bool is_too_much = false;
        for (const auto& [key, count] : counts_needed(uid)) {
            const auto& [request, kind, address] = key;
            is_too_much |=
                (wanted[{kind, address}] += count) > first_offer(inventory, kind).units();
        }
        ASSERT_TRUE(is_too_much);
    }
    EXPECT_GT(refusals, 0);

    for (const auto& [uid, request] : must(grants.claims())) {
        must(grants.end(uid));
        allocated.erase(uid);
    }
    // A claim that was refused may have only the spec of its earlier allocation.
    for (const auto& [uid, claim] : allocated) {
        must(grants.end(uid));
    }
    retire();
    for (const Path& directory : {state.grants(), state.over(), state.drafts(), cdi_dir}) {
        EXPECT_THAT(list_directory(directory), IsEmpty()) << directory;
    }
}

}  // namespace
}  // namespace verbshare::kube
