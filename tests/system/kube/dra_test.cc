// The DRA driver beside a real agent, with a stand-in kubelet and mock-api-server.

#include <future>

#include "proto/problem.h"
#include "tests/system/kube/dra_node.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

constexpr const char* kDraPool =
    "pools: [{resourceName: mlx5, api: dra, threadDomains: 8, vars: 2}]";
constexpr const char* kWholeNic = "nic-0000-00-10-0 8 2";
constexpr const char* kSliceFile = "slices/node-1-verbshare-nic-0000-00-10-0";
constexpr const char* kClaimCall = "GET /apis/resource.k8s.io/v1/namespaces/shop/resourceclaims/";

template <typename T>
std::string refusal_of(const Result<T>& result) {
    return result ? "no refusal" : result.error().message.c_str();
}

// In each test the claim `bystander` has one TD unit, and its holder moves data throughout. Each
// must leave nothing else behind.
class Dra : public testing::Test, public DraNode {
protected:
    void boot(const std::string& config = kDraPool, const Command& nics = {}) {
        Node::boot({.nics = nics, .config = config});
        ASSERT_TRUE(eventually([this] { return at_rest(); }));
        baseline = sim().books("mlx5_0");
        driver = new_driver();
        bystander_claim = add_claim("bystander", {{}});
        bystander = hold(start(bystander_claim));
    }

    // Goes on until the driver watches its slice.
    void boot_and_publish() {
        boot();
        must(driver->kubelet.register_driver());
        ASSERT_TRUE(comes_to_publish({kWholeNic}));
        ASSERT_TRUE(api.server.says("watching"));
    }

    void TearDown() override {
        if (!bystander || HasFailure()) return;
        EXPECT_TRUE(comes_to_keep_only_the_bystander());
        EXPECT_EQ(bystander->stop(SIGTERM), 0) << bystander->output();
        must(driver->kubelet.unprepare(bystander_claim));
        EXPECT_TRUE(eventually([this] { return at_rest() && sim().books("mlx5_0") == baseline; }))
            << status().DebugString();
        EXPECT_TRUE(eventually([this] { return files().empty(); }));
        EXPECT_EQ(driver->process.stop(SIGTERM), 0);
        EXPECT_THAT(list_directory(registry), IsEmpty());
    }

    Container start(const dra::Claim& claim) {
        return container_of(must(driver->kubelet.prepare(claim)));
    }

    // Returns once the driver has read the claim, or tried to.
    std::future<Result<Prepared>> begin_to_prepare(const dra::Claim& claim) {
        const std::string call = kClaimCall + claim.name() + " ";
        const int before = api.count(call);
        auto preparing = std::async(std::launch::async,
                                    [this, claim] { return driver->kubelet.prepare(claim); });
        EXPECT_TRUE(eventually([&] { return api.count(call) > before; }));
        return preparing;
    }

    // All that claims leave on the node.
    Lines files() const {
        Lines found;
        for (const Path& directory : {cdi_dir, state().grants(), state().over(),
                                      state().drafts() / "claims", state().set_aside()}) {
            for (const std::string& name : list_directory(directory)) {
                found.push_back(directory.filename() / name);
            }
        }
        return found;
    }

    testing::AssertionResult comes_to_keep_only_the_bystander() const {
        const auto is_so = [this] {
            const pb::Status now = status();
            return files().size() == 2 && now.leases_size() == 1 &&
                   now.leases(0).container().name() == "claim:bystander" &&
                   now.leases(0).state() == "open" && now.leases(0).findings().empty();
        };
        if (eventually(is_so)) return testing::AssertionSuccess();
        return testing::AssertionFailure()
               << testing::PrintToString(files()) << status().DebugString();
    }

    testing::AssertionResult comes_to_have_the_problem(const std::string& text) const {
        const auto problem = [this] { return sentence_of(status().driver_problem()); };
        if (eventually([&] { return problem().find(text) != std::string::npos; }))
            return testing::AssertionSuccess();
        return testing::AssertionFailure() << "its problem is: " << problem();
    }

    bool comes_to_offer_claims() const {
        return eventually([this] {
            const pb::Status now = status();
            return now.driver_connected() && !now.has_driver_problem() &&
                   std::ranges::count(now.registered(), "mlx5:threadDomains") == 1;
        });
    }

    int slice_writes() const {
        return api.count("PATCH /apis/resource.k8s.io") - api.count("dryRun=All") +
               api.count("DELETE /apis/resource.k8s.io");
    }

    // Does that, and waits until the driver has listed its slices and watches them again.
    void expect_another_watch_after(const std::function<void()>& action) {
        const int before = api.count("watching");
        action();
        EXPECT_TRUE(eventually([&] { return api.count("watching") > before; }));
    }

    Counts baseline;
    dra::Claim bystander_claim;
    std::unique_ptr<Process> bystander;
};

// Claims

TEST_F(Dra, PrepareMakesALeaseAndUnprepareEndsItHoweverOftenTheyAreCalled) {
    boot();
    const dra::Claim claim = add_claim("kv", {{.tds = 3, .vars = 1}});
    const Prepared prepared = must(driver->kubelet.prepare(claim));
    EXPECT_EQ(api.count(kClaimCall + claim.name()), 1);
    ASSERT_THAT(prepared.devices(), SizeIs(1));
    EXPECT_THAT(prepared.devices(0).request_names(), ElementsAre("nic"));
    EXPECT_EQ(prepared.devices(0).pool_name(), "node-1-verbshare-nic-0000-00-10-0");
    EXPECT_EQ(prepared.devices(0).device_name(), "nic-0000-00-10-0");
    EXPECT_EQ(prepared.devices(0).share_id(), "share-of-kv");

    const pb::Status now = status();
    const auto lease = std::ranges::find(now.leases(), "ready", &pb::LeaseStatus::state);
    ASSERT_NE(lease, now.leases().end());
    EXPECT_EQ(lease->container().ShortDebugString(),
              R"(namespace: "shop" pod: "kv-pod" name: "claim:kv")");
    EXPECT_EQ(now.units(0).resource(), "mlx5:threadDomains");
    EXPECT_TRUE(now.units(0).dra());
    EXPECT_EQ(now.units(0).granted(), 4);

    const Container container = container_of(prepared);
    EXPECT_TRUE(exists(container.mounted_at("/run/verbshare/bin") / "verbshare"));
    for (const v1beta1::Mount& mount : container.edits.mounts()) {
        EXPECT_TRUE(exists(Path(mount.host_path()))) << mount.host_path();
    }
    const Lines made = files();
    EXPECT_EQ(must(driver->kubelet.prepare(claim)).DebugString(), prepared.DebugString());
    auto holder = hold(container);
    EXPECT_THAT(holder->output(), HasSubstr("with 3 TD and 1 VAR units"));
    EXPECT_EQ(must(driver->kubelet.prepare(claim)).DebugString(), prepared.DebugString());
    EXPECT_EQ(files(), made);
    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
    // A container that restarts gets no Prepare, and its units stay its own meanwhile.
    EXPECT_EQ(status().units(0).granted(), 4);
    hello(container);

    api.set("answer", R"({"status": 503})");
    must(driver->kubelet.unprepare(claim));
    must(driver->kubelet.unprepare(claim));
    must(driver->kubelet.unprepare(add_claim("never-prepared", {{}})));
}

TEST_F(Dra, AContainerThatNamesARequestGetsThatAlone) {
    boot();
    const dra::Claim claim =
        add_claim("kv", {{.tds = 2, .request = "rx"}, {.tds = 3, .vars = 1, .request = "tx/big"}});
    const Prepared prepared = must(driver->kubelet.prepare(claim));
    EXPECT_THAT(hello(container_of(prepared)), HasSubstr("with 5 TD and 1 VAR units"));
    must(driver->kubelet.prepare(claim));
    const auto rx = hold(container_of(prepared, "rx"));
    const auto tx = hold(container_of(prepared, "tx"));
    EXPECT_THAT(rx->output(), HasSubstr("with 2 TD and 0 VAR units"));
    EXPECT_THAT(tx->output(), HasSubstr("with 3 TD and 1 VAR units"));
    // As a kubelet that has restarted does for the claim's next pod.
    EXPECT_EQ(must(driver->kubelet.prepare(claim)).DebugString(), prepared.DebugString());
    EXPECT_EQ(rx->stop(SIGTERM), 0) << rx->output();
    EXPECT_EQ(tx->stop(SIGTERM), 0) << tx->output();
    must(driver->kubelet.unprepare(claim));
}

TEST_F(Dra, AClaimSpansNicsAndPoolsAndItsParameterOverridesTheirPreload) {
    boot(R"(pools:
- {resourceName: a, api: dra, threadDomains: 8, vars: 0, container: {env: {FABRIC: a=1}},
   selectors: {pciAddresses: ["0000:00:10.0", "0000:00:11.0"]}}
- {resourceName: b, api: dra, threadDomains: 4, vars: 1, preload: true})",
         {"--devices", "3"});
    must(driver->kubelet.register_driver());
    const Share on_b{.tds = 4, .device = "nic-0000-00-12-0"};
    const dra::Claim wide =
        add_claim("wide", {{.tds = 2}, {.tds = 3, .device = "nic-0000-00-11-0"}, on_b});
    const Container container = start(wide);
    EXPECT_EQ(container.edits.envs().at("FABRIC"), "a=1");
    const auto holder = hold(container);
    EXPECT_THAT(holder->output(),
                AllOf(HasSubstr("with 2 TD"), HasSubstr("with 3 TD"), HasSubstr("with 4 TD")));
    EXPECT_THAT(status().notices(), IsEmpty());
    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
    must(driver->kubelet.unprepare(wide));

    const auto has_preload = [this](const Share& share, const std::string& parameters) {
        const dra::Claim claim = add_claim("kv", {share}, parameters);
        const Path list = start(claim).mounted_at("/etc/ld.so.preload");
        must(driver->kubelet.unprepare(claim));
        return !list.empty();
    };
    EXPECT_FALSE(has_preload({}, ""));
    EXPECT_TRUE(has_preload({}, R"({"preload": true})"));
    EXPECT_TRUE(has_preload(on_b, "{}"));
    EXPECT_FALSE(has_preload(on_b, R"({"preload": false})"));
    EXPECT_TRUE(
        comes_to_publish({"nic-0000-00-10-0 8 0", "nic-0000-00-11-0 8 0", "nic-0000-00-12-0 4 1"}));
}

TEST_F(Dra, AClaimGetsThePoolsMemlockHook) {
    boot("pools: [{resourceName: mlx5, api: dra, threadDomains: 8, memlock: 1Mi}]");
    start_agent({"--cdi-dir", scratch() / "hook-specs", "--hook-dir", scratch() / "hook"});
    EXPECT_THAT(must(driver->kubelet.prepare(bystander_claim)).devices(0).cdi_device_ids(),
                ElementsAre(HasSubstr("verbshare/claim="), HasSubstr("memlock")));
}

TEST_F(Dra, ABadClaimGetsItsCauseAndFixAndTheOthersOfTheCallGoOn) {
    boot();
    const dra::Claim replaced = add_claim("good", {{}});
    const dra::Claim good = add_claim("good", {{}});
    dra::Claim deleted = add_claim("deleted", {{}});
    remove_tree(api.directory / "claims/deleted");
    dra::Claim misnamed = good;
    misnamed.set_uid("../uid");
    // The message is cut in the middle of one of these, and must still be UTF-8.
    std::string key = "a\\n";
    while (key.size() < 300) {
        key += "€";
    }
    const std::vector<std::pair<dra::Claim, std::string>> cases{
        {add_claim("typo", {{}}, R"({"preolad": true})"),
         R"(verbshare: unknown parameter "preolad"; the only parameter is)"},
        {add_claim("odd", {{}}, "{\"" + key + "\": 1}"), "unknown parameter \"a\\n€€"},
        {add_claim("nothing", {{.tds = 0}}), "request nic: it asks for no unit; ask for"},
        {add_claim("gone", {{.device = "nic-0000-00-11-0"}}), "no longer offers threadDomains"},
        {replaced, "another has its name; recreate the pod"},
        {deleted, "cannot read the claim: the API server answered 404"},
        {misnamed, "no claim has such a namespace, name or UID"}};
    std::vector<dra::Claim> claims;
    std::ranges::transform(cases, std::back_inserter(claims), [](auto& one) { return one.first; });
    claims.push_back(good);
    const auto answers = must(driver->kubelet.prepare_all(claims)).claims();
    for (const auto& [claim, complaint] : cases) {
        EXPECT_THAT(answers.at(claim.uid()).error(), HasSubstr(complaint));
    }
    hello(container_of(answers.at(good.uid())));
    EXPECT_THAT(refusal_of(driver->kubelet.unprepare(misnamed)), HasSubstr("no claim has such"));
    must(driver->kubelet.unprepare(good));
}

TEST_F(Dra, APrepareThatComesBeforeTheEarlierPodsUnprepareWaitsForItsUnits) {
    boot();
    const dra::Claim earlier = add_claim("earlier", {{.tds = 7}});
    const dra::Claim later = add_claim("later", {{.tds = 7}});
    const auto holder = hold(start(earlier));
    auto preparing = begin_to_prepare(later);
    must(driver->kubelet.unprepare(earlier));
    // It now has a grant, and waits for the pages.
    ASSERT_TRUE(driver->process.says("granted namespace=shop claim=later"));
    EXPECT_EQ(preparing.wait_for(0s), std::future_status::timeout);
    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
    EXPECT_THAT(hello(container_of(must(preparing.get()))), HasSubstr("with 7 TD"));

    // If they do not come, it says why before the kubelet gives up. That needs a real deadline.
    if (rounds(0, 1) > 0) {
        EXPECT_THAT(refusal_of(driver->kubelet.prepare(add_claim("third", {{}}))),
                    HasSubstr("has 0 free threadDomains, and request nic needs 1; an earlier pod"));
    }
    must(driver->kubelet.unprepare(later));
}

TEST_F(Dra, AfterARebootPrepareWritesTheSameSpecAgain) {
    boot();
    const dra::Claim claim = add_claim("kv", {{.tds = 2, .vars = 2}});
    const Prepared prepared = must(driver->kubelet.prepare(claim));
    const Lines made = files();
    agent().stop();
    remove_tree(cdi_dir / ("verbshare-claim-" + claim.uid() + ".json"));
    start_driver();
    auto preparing = begin_to_prepare(claim);
    start_agent();
    EXPECT_EQ(must(preparing.get()).DebugString(), prepared.DebugString());
    EXPECT_EQ(files(), made);
    EXPECT_THAT(hello(container_of(prepared)), HasSubstr("with 2 TD and 2 VAR units"));

    remove_tree(cdi_dir / ("verbshare-claim-" + claim.uid() + ".json"));
    must(driver->kubelet.unprepare(claim));
}

TEST_F(Dra, TheGrantsOfADeletedClaimEndThoughTheKubeletForgotIt) {
    boot();
    start(add_claim("deleted", {{.tds = 2, .vars = 1}}));
    start(add_claim("replaced", {{}}));
    remove_tree(api.directory / "claims/deleted");
    add_claim("replaced", {{}});
    // A server in trouble says nothing about any claim.
    const Lines made = files();
    for (const char* trouble : {R"({"status": 503})", R"({"status": 404})"}) {
        api.set("answer", trouble);
        start_driver();
        ASSERT_TRUE(driver->process.says("cannot check the claims"));
        EXPECT_EQ(files(), made);
    }
    api.set("answer", "{}");
    start_driver();
}

TEST_F(Dra, APrepareThatIsShortOfUnitsTakesThoseOfClaimsThatHaveLeftTheNode) {
    boot();
    start(add_claim("deleted", {{.tds = 2}}));
    const dra::Claim freed = add_claim("freed", {{.tds = 2}});
    const dra::Claim moved = add_claim("moved", {{.tds = 3}});
    start(freed);
    start(moved);
    remove_tree(api.directory / "claims/deleted");
    api.set("claims/freed", R"({"metadata": {"uid": ")" + freed.uid() + R"("}})");
    std::string json = must(read_file(api.directory / "claims/moved", 1 << 20));
    api.set("claims/moved", json.replace(json.find("node-1"), 6, "node-2"));

    const dra::Claim claim = add_claim("kv", {{.tds = 7}});
    EXPECT_THAT(hello(start(claim)), HasSubstr("with 7 TD"));
    must(driver->kubelet.unprepare(claim));
}

TEST_F(Dra, PrepareWaitsForAnApiServerThatIsAwayOrThrottlesAndForANewToken) {
    boot();
    const dra::Claim claim = add_claim("kv", {{}});
    for (const char* trouble : {R"({"silence": "close"})", R"({"status": 500})",
                                R"({"status": 429, "headers": {"Retry-After": 1}})"}) {
        api.set("answer", trouble);
        auto preparing = begin_to_prepare(claim);
        api.set("answer", "{}");
        must(preparing.get());
    }
    api.set("token", "second");
    auto preparing = begin_to_prepare(claim);
    must(replace_file(account / "token", "second", 0600));
    must(preparing.get());

    // Neither of these would pass in the time that the kubelet waits.
    const int calls = api.count(kClaimCall);
    api.set("answer", R"({"status": 429, "headers": {"Retry-After": 120}})");
    EXPECT_THAT(refusal_of(driver->kubelet.prepare(claim)), HasSubstr("the API server's load"));
    api.set("answer", R"({"status": 403})");
    EXPECT_THAT(refusal_of(driver->kubelet.prepare(claim)), HasSubstr("the chart's ClusterRole"));
    EXPECT_EQ(api.count(kClaimCall), calls + 2);
    must(driver->kubelet.unprepare(claim));
}

// Kills

class DraKill : public Dra {
protected:
    // Whether a driver that is to die at that step of the call did so. `driver` runs beside it, and
    // learns of its work only from the files, as its successor would.
    bool dies_at(int step, const std::function<bool(DraKubelet&)>& call) {
        Environment variables = environment();  // it lets ASan start behind a preload
        variables["LD_PRELOAD"] = test_program("libdie-at-step.so");
        variables["DIE_AT_STEP"] = std::to_string(step);
        const auto doomed = new_driver({}, variables);
        if (!call(doomed->kubelet)) {
            EXPECT_EQ(doomed->process.wait(), 128 + SIGKILL);
            return true;
        }
        EXPECT_EQ(doomed->process.stop(SIGTERM), 0);
        return false;
    }
};

TEST_F(DraKill, OfTheDriverAtAnyStepOfPrepareIsMendedByPrepareOrUnprepare) {
    boot();
    int step = 1;
    for (bool died = true; died && !HasFailure(); ++step) {
        SCOPED_TRACE("step " + std::to_string(step));
        // It needs every free unit, so none may be lost.
        const dra::Claim claim = add_claim("kv", {{.tds = 7, .vars = 2}});
        const auto prepare = [&](DraKubelet& caller) { return !!caller.prepare(claim); };
        died = dies_at(step, prepare);
        must(driver->kubelet.unprepare(claim));
        ASSERT_TRUE(comes_to_keep_only_the_bystander());

        EXPECT_EQ(dies_at(step, prepare), died);
        EXPECT_THAT(hello(start(claim)), HasSubstr("with 7 TD and 2 VAR units"));
        EXPECT_THAT(files(), SizeIs(5));
        must(driver->kubelet.unprepare(claim));
    }
    EXPECT_GT(step, 10);
}

TEST_F(DraKill, OfTheDriverAtAnyStepOfUnprepareIsMendedByPrepareOrUnprepare) {
    boot();
    int step = 1;
    for (bool died = true; died && !HasFailure(); ++step) {
        SCOPED_TRACE("step " + std::to_string(step));
        const dra::Claim claim = add_claim("kv", {{.tds = 7, .vars = 2}});
        const auto unprepare = [&](DraKubelet& caller) { return !!caller.unprepare(claim); };
        start(claim);
        died = dies_at(step, unprepare);
        EXPECT_THAT(hello(start(claim)), HasSubstr("with 7 TD and 2 VAR units"));
        EXPECT_EQ(dies_at(step, unprepare), died);
        must(driver->kubelet.unprepare(claim));
        ASSERT_TRUE(comes_to_keep_only_the_bystander());
    }
    EXPECT_GT(step, 3);
}

TEST_F(DraKill, OfTheAgentOrTheDriverWhileTheLeaseIsMadeOrAfterAnyCallLosesNothing) {
    boot(kDraPool, {"--devices", "2"});
    const dra::Claim claim = add_claim("kv", {{.tds = 8, .vars = 2, .device = "nic-0000-00-11-0"}});
    const auto begin_and_stall = [&] {
        EXPECT_TRUE(comes_to_keep_only_the_bystander());
        sim().fault("mlx5_1", "hang");
        auto preparing = begin_to_prepare(claim);
        EXPECT_TRUE(eventually(
            [this] { return files().size() == 5 && sim().calls("mlx5_1")["stalled"] > 0; }));
        return preparing;
    };
    auto preparing = begin_and_stall();
    driver->process.stop();
    EXPECT_FALSE(preparing.get());
    sim().fault("mlx5_1", "unhang");
    start_driver();
    must(driver->kubelet.unprepare(claim));

    preparing = begin_and_stall();
    kill(agent().pid(), SIGKILL);
    sim().fault("mlx5_1", "unhang");
    start_agent();
    const Container container = container_of(must(preparing.get()));
    start_agent();
    start_driver();
    const auto holder = hold(container);
    EXPECT_THAT(holder->output(), HasSubstr("with 8 TD and 2 VAR units"));
    start_agent();
    start_driver();
    start(claim);
    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
    agent().stop();
    must(driver->kubelet.unprepare(claim));
    start_agent();
}

TEST_F(DraKill, OfTheKubeletEndsThePrepareThatItWaitedFor) {
    boot();
    const dra::Claim earlier = add_claim("earlier", {{.tds = 1, .vars = 2}});
    start(earlier);
    const auto abandon = [this](const std::string& name, const std::string& after) {
        const dra::Claim claim = add_claim(name, {{.tds = 1, .vars = 1}});
        auto preparing = begin_to_prepare(claim);
        EXPECT_TRUE(driver->process.says(after));
        driver->kubelet.go_away();
        EXPECT_EQ(preparing.get().code(), EIO);
        EXPECT_TRUE(driver->process.says("method=Prepare namespace=shop claim=" + name));
        must(driver->kubelet.unprepare(claim));
    };
    abandon("short-of-vars", "granted namespace=shop claim=short-of-vars");
    must(driver->kubelet.unprepare(earlier));
    api.set("answer", R"({"status": 503})");
    abandon("no-server", "");
    api.set("answer", "{}");
    agent().stop();
    abandon("no-agent", "");
    start_agent();
}

TEST_F(Dra, TwoDriversServeSideBySideAndOneWritesTheSlices) {
    boot_and_publish();
    auto next = new_driver();
    must(next->kubelet.register_driver());
    EXPECT_THAT(list_directory(registry), SizeIs(2));

    // Seven claims take the seven free units, and each is asked of both at once.
    std::vector<dra::Claim> claims;
    std::vector<std::future<Result<Prepared>>> calls;
    for (int index = 0; index < 7; ++index) {
        const dra::Claim claim =
            claims.emplace_back(add_claim("kv-" + std::to_string(index), {{}}));
        for (Driver* each : {driver.get(), next.get()}) {
            calls.push_back(
                std::async(std::launch::async, [=] { return each->kubelet.prepare(claim); }));
        }
    }
    for (size_t at = 0; at < calls.size(); at += 2) {
        EXPECT_EQ(must(calls[at].get()).DebugString(), must(calls[at + 1].get()).DebugString());
    }
    EXPECT_EQ(status().units(0).granted(), 8);
    EXPECT_THAT(status().leases(), SizeIs(8));

    EXPECT_THAT(next->process.output(), Not(HasSubstr("claims offered")));
    expect_another_watch_after([this] { EXPECT_EQ(driver->process.stop(SIGTERM), 0); });
    driver = std::move(next);
    EXPECT_TRUE(comes_to_offer_claims());
    EXPECT_EQ(slice_writes(), 1);
    for (const dra::Claim& claim : claims) {
        must(driver->kubelet.unprepare(claim));
    }
}

// Slices

TEST_F(Dra, ASliceIsWrittenOnceTheKubeletHasTakenTheDriver) {
    boot();
    EXPECT_TRUE(comes_to_have_the_problem("the kubelet has not registered the DRA driver; check"));
    must(driver->kubelet.register_driver("no such version"));
    EXPECT_TRUE(comes_to_have_the_problem("no such version; use Kubernetes 1.34"));
    EXPECT_THAT(status().registered(), IsEmpty());
    EXPECT_EQ(slice_writes(), 0);

    must(driver->kubelet.register_driver());
    EXPECT_TRUE(comes_to_offer_claims());
    EXPECT_THAT(slices(), ElementsAre(kWholeNic));
    EXPECT_THAT(must(read_file(api.directory / kSliceFile, 1 << 20)),
                AllOf(HasSubstr(R"("resource.kubernetes.io/pcieRoot": {"string": "pci0000:00"})"),
                      HasSubstr(R"("linkType": {"string": "infiniband"})"),
                      HasSubstr(R"("blueFlame": {"bool": true})"),
                      HasSubstr(R"("kind": "Node", "name": "node-1", "uid": "node-uid")")));
    EXPECT_GT(api.count("?fieldSelector=spec.driver%3Dverbshare,spec.nodeName%3Dnode-1 "), 0);
    driver->process.stop();
    EXPECT_TRUE(comes_to_have_the_problem("claims hold units, and no DRA driver runs"));
    EXPECT_FALSE(status().driver_connected());
    start_driver();
}

TEST_F(Dra, SlicesThatAreDeletedChangedOrLeftOverAreMended) {
    boot_and_publish();
    remove_tree(api.directory / kSliceFile);
    EXPECT_TRUE(comes_to_publish({kWholeNic}));
    api.set(kSliceFile, R"({"metadata": {"name": "node-1-verbshare-nic-0000-00-10-0"},
                            "spec": {"pool": {"generation": 41}}})");
    api.set("slices/old", R"({"metadata": {"name": "old"}})");
    EXPECT_TRUE(comes_to_publish({kWholeNic}));
    EXPECT_THAT(must(read_file(api.directory / kSliceFile, 1 << 20)),
                HasSubstr(R"("generation": 42)"));
}

TEST_F(Dra, NoSliceIsWrittenWhileNoneChanges) {
    boot_and_publish();
    for (const char* ending : {"timeout", "410 event", "410 status"}) {
        expect_another_watch_after([&] { api.set("watch-end", ending); });
    }
    EXPECT_THAT(driver->process.output(), Not(HasSubstr("cannot keep")));
    const dra::Claim claim = add_claim("kv", {{.tds = 7, .vars = 2}});
    hello(start(claim));
    start_agent();
    expect_another_watch_after([this] { must(driver->kubelet.register_driver()); });
    expect_another_watch_after([this] { start_driver(); });
    must(driver->kubelet.unprepare(claim));
    EXPECT_TRUE(comes_to_offer_claims());
    EXPECT_EQ(slice_writes(), 1);
}

TEST_F(Dra, AWatchThatALoadBalancerCutsIsNoProblem) {
    boot_and_publish();
    expect_another_watch_after([this] { api.set("watch-end", "cut"); });
    EXPECT_THAT(driver->process.output(), Not(HasSubstr("cannot keep")));
}

TEST_F(Dra, ASliceIsMendedOnceTheApiServerLetsIt) {
    boot_and_publish();
    const auto lose_the_slice = [this](const std::string& problem) {
        remove_tree(api.directory / kSliceFile);
        EXPECT_TRUE(comes_to_have_the_problem(problem));
    };
    const auto expect_it_back = [this] {
        expect_another_watch_after([this] { api.set("answer", "{}"); });
        EXPECT_THAT(slices(), ElementsAre(kWholeNic));
    };
    api.set("answer", R"({"silence": "close"})");
    lose_the_slice("cannot keep this node's ResourceSlices: no answer from");
    expect_it_back();

    const auto began = Clock::now();
    api.set("answer", R"({"status": 429, "headers": {"Retry-After": 2}})");
    lose_the_slice("429");
    expect_it_back();
    EXPECT_GE(Clock::now() - began, 2s);

    api.set("token", "second");
    lose_the_slice("401");
    expect_another_watch_after([this] { must(replace_file(account / "token", "second", 0600)); });
    EXPECT_THAT(slices(), ElementsAre(kWholeNic));
    EXPECT_TRUE(comes_to_offer_claims());
}

TEST_F(Dra, WithTheGateOffTheNodeSaysSoAndOffersNothing) {
    api.set("gate-off", "");
    boot();
    must(driver->kubelet.register_driver());
    EXPECT_TRUE(comes_to_have_the_problem("turn on the feature gate DRAConsumableCapacity"));
    EXPECT_THAT(slices(), IsEmpty());
    EXPECT_THAT(status().registered(), IsEmpty());
    EXPECT_EQ(slice_writes(), 0);

    remove_tree(api.directory / "gate-off");
    must(driver->kubelet.register_driver());
    EXPECT_TRUE(comes_to_offer_claims());
    EXPECT_THAT(slices(), ElementsAre(kWholeNic));
}

TEST_F(Dra, WhereTheRuntimeLacksCdiTheNodeSaysSoAndOffersNothing) {
    boot_and_publish();
    start_driver({"--runtime-has-cdi=no"});
    EXPECT_TRUE(comes_to_have_the_problem("the runtime is said to lack it"));
    EXPECT_THAT(slices(), IsEmpty());
    set_runtime("containerd://1.7.24");
    start_driver({"--runtime-has-cdi=yes"});
    EXPECT_TRUE(comes_to_publish({kWholeNic}));
    start_driver();
    EXPECT_TRUE(comes_to_have_the_problem("containerd://1.7.24 does not have on by default; use"));
    EXPECT_THAT(slices(), IsEmpty());
    if (rounds(0, 1) > 0) {
        EXPECT_TRUE(api.server.says(R"("status":"True","reason":"RDMAClaimsNotOffered")"));
    }
    // A new runtime comes with a restart of the kubelet.
    set_runtime("cri-o://1.34.1");
    must(driver->kubelet.register_driver());
    EXPECT_TRUE(comes_to_publish({kWholeNic}));
}

TEST_F(Dra, AnUnhealthyNicTakesNoNewClaims) {
    boot(kDraPool, {"--devices", "2"});
    must(driver->kubelet.register_driver());
    const Lines both{kWholeNic, "nic-0000-00-11-0 8 2"};
    ASSERT_TRUE(comes_to_publish(both));
    sim().fault("mlx5_1", "port-down");
    ASSERT_TRUE(comes_to_publish({kWholeNic}));
    // One that the scheduler had placed there already waits for it.
    const dra::Claim claim = add_claim("kv", {{.device = "nic-0000-00-11-0"}});
    auto preparing = begin_to_prepare(claim);
    EXPECT_THAT(files(), SizeIs(2));
    sim().fault("mlx5_1", "port-up");
    hello(container_of(must(preparing.get())));
    EXPECT_TRUE(comes_to_publish(both));
    must(driver->kubelet.unprepare(claim));
}

TEST_F(Dra, SlicesAreWithdrawnWhileTheAgentStaysAway) {
    if (rounds(0, 1) == 0) GTEST_SKIP() << "it takes over 30 s; use --long";
    boot_and_publish();
    agent().stop();
    EXPECT_TRUE(comes_to_publish({}));
    start_agent();
    EXPECT_TRUE(comes_to_publish({kWholeNic}));
}

TEST_F(Dra, ADriverThatWaitedLongForItsTurnStillGivesTheAgentItsGrace) {
    if (rounds(0, 1) == 0) GTEST_SKIP() << "it takes over 30 s; use --long";
    boot_and_publish();
    auto next = new_driver();
    must(next->kubelet.register_driver());
    const auto began = Clock::now();
    eventually([&] { return Clock::now() - began > 31s; });
    agent().stop();
    driver = std::move(next);
    ASSERT_TRUE(api.server.says("RDMAAgentAway"));
    expect_another_watch_after([this] { start_agent(); });
    EXPECT_EQ(slice_writes(), 1);
    start_driver();
}

TEST_F(Dra, ARenamedPoolKeepsItsWholeCapacityWhileAClaimHoldsUnits) {
    boot();
    restart_with("pools: [{resourceName: renamed, api: dra, threadDomains: 8, vars: 2}]");
    must(driver->kubelet.register_driver());
    EXPECT_TRUE(comes_to_publish({kWholeNic}));
    const dra::Claim rest = add_claim("rest", {{.tds = 7}});
    EXPECT_THAT(hello(start(rest)), HasSubstr("with 7 TD"));
    must(driver->kubelet.unprepare(rest));
}

// The bystander's claim keeps unit 0 throughout.
TEST_F(Dra, APoolThatMovesBetweenTheApisNeverGivesAUnitToBoth) {
    boot_and_publish();
    start_plugin();
    const dra::Claim claim = add_claim("kv", {{.tds = 2}});
    const Container claimed = start(claim);
    const dra::Claim late = add_claim("late", {{}});

    // A claim keeps its units even while nothing holds them.
    restart_with("pools: [{resourceName: mlx5, threadDomains: 8, vars: 2}]");
    EXPECT_THAT(refusal_of(driver->kubelet.prepare(late)), HasSubstr("no longer offers"));
    EXPECT_EQ(must(kubelet.await(kTd)).healthy(), units(pb::UNIT_KIND_TD, 3, 5));
    EXPECT_TRUE(comes_to_publish({}));
    const Container running = admit("running", 2);
    const Container between_runs = admit("between-runs", 3);
    must(pods.start(running));
    must(pods.start(between_runs));
    const auto holder = hold(running);
    hello(between_runs);
    start_plugin();
    EXPECT_THAT(hello(claimed), HasSubstr("with 2 TD"));
    must(driver->kubelet.unprepare(claim));
    await_healthy(7);

    // So does a pod of the plugin's, although the new agent has not heard from that yet.
    plugin->stop();
    restart_with(kDraPool);
    EXPECT_THAT(inventory().resources(), IsEmpty());
    EXPECT_THAT(inventory().claimable(0).offers(0).unhealthy(), ElementsAre(3, 4, 5, 6, 7));
    start_plugin();
    EXPECT_TRUE(comes_to_publish({"nic-0000-00-10-0 3 2"}));
    const auto claims_holder = hold(start(claim));
    start_agent();
    hello(between_runs);
    EXPECT_THAT(inventory().claimable(0).offers(0).unhealthy(), ElementsAre(3, 4, 5, 6, 7));

    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
    pods.remove("running");
    pods.remove("between-runs");
    // The plugin would let go of their units in 10 s, and end their grants in ten minutes.
    if (rounds(0, 1) > 0) {
        EXPECT_TRUE(comes_to_publish({kWholeNic}));
    }
    for (const Container& container : {running, between_runs}) {
        must(mark_over(state(), container.mounted_at("/run/verbshare/grants/mlx5-td").filename()));
    }
    EXPECT_TRUE(comes_to_publish({kWholeNic}));
    const dra::Claim rest = add_claim("rest", {{.tds = 5}});
    EXPECT_THAT(hello(start(rest)), HasSubstr("with 5 TD"));
    EXPECT_EQ(claims_holder->stop(SIGTERM), 0) << claims_holder->output();
    must(driver->kubelet.unprepare(claim));
    must(driver->kubelet.unprepare(rest));
}

TEST_F(Dra, ADriverThatTheKubeletOrTheRuntimeCannotReachEndsWithTheFix) {
    must(state().create());
    driver = new_driver();
    remove_tree(registry);
    EXPECT_EQ(driver->process.wait(), 1);
    EXPECT_THAT(driver->process.output(), HasSubstr("was removed; start verbshare-kube again"));
    EXPECT_THAT(run(driver_command()).output, HasSubstr("as --plugin-registry-dir"));
    remove_tree(cdi_dir);
    EXPECT_THAT(run(driver_command()).output, HasSubstr("as --cdi-dir"));
}

}  // namespace
}  // namespace verbshare::test
