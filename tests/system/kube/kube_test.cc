// The API client, and the whole program beside a real agent, against mock-api-server.

#include "kube/api.pb.h"
#include "tests/support/node.h"
#include "tests/system/kube/mock_api.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;
using test::MockApi;
using test::must;
using testing::HasSubstr;
using testing::Not;

Answer get(MockApi& api, const std::string& answer, Api::Message* reply = nullptr) {
    api.set("answer", answer);
    return ApiClient(api.options).call(Verb::kGet, "/thing", nullptr, reply);
}

TEST(ApiClient, SpeaksKubernetesJsonAndIgnoresWhatItDoesNotKnow) {
    MockApi api;
    k8s::Pod pod;
    const Answer answer = get(api, R"({"ahead": 86400, "body": {"kind": "Pod", "metadata":
        {"uid": "u", "creationTimestamp": "1970-01-01T00:01:00Z", "deletionTimestamp": null,
         "managedFields": [{"fieldsV1": {"f:spec": {}}}]}, "spec": {"nodeName": "n"}}})",
                              &pod);
    ASSERT_TRUE(answer) << answer.cause;
    EXPECT_EQ(pod.metadata().creation_timestamp().seconds(), 60);
    EXPECT_FALSE(pod.metadata().has_deletion_timestamp());
    EXPECT_GT(answer.clock_ahead, 23h);
    pod.clear_metadata();
    EXPECT_TRUE(ApiClient(api.options).call(Verb::kApply, "/pod", &pod, nullptr));
    EXPECT_THAT(api.server.output(),
                HasSubstr("PATCH /pod?fieldManager=verbshare&force=true "
                          R"(application/apply-patch+yaml {"spec":{"nodeName":"n"}})"));
}

TEST(ApiClient, TellsARefusedCallFromAServerInTrouble) {
    MockApi api;
    const std::vector<std::tuple<std::string, Outcome, std::string>> cases{
        {R"({"status": 403, "body": {"message": "no\nway"}})", Outcome::kRefused, "403: no\\nway"},
        {R"({"status": 404, "body": {"details": {"name": "web"}}})", Outcome::kNotFound, "404"},
        {R"({"status": 404, "body": "no such page"})", Outcome::kRefused, "404: no such page"},
        {R"({"status": 409})", Outcome::kConflict, "409"},
        {R"({"status": 500})", Outcome::kRefused, "500"},
        {R"({"status": 502, "body": "<html>"})", Outcome::kUnavailable, "502: <html>"},
        {R"({"status": 429, "body": {"details": {"causes":
             [{"reason": "DisruptionBudget", "message": "web needs 1"}]}}})",
         Outcome::kDisruptionBudget, "web needs 1"},
        {R"({"status": 307, "headers": {"Location": "/elsewhere"}})", Outcome::kRefused, "307"},
        {R"({"body": "[", "repeat": 100000})", Outcome::kRefused, "not a Pod"},
        {R"({"silence": "close"})", Outcome::kUnavailable, "no answer from https://127.0.0.1:"},
        {R"({"silence": "hang"})", Outcome::kUnavailable, "timed out"}};
    for (const auto& [given, outcome, cause] : cases) {
        k8s::Pod pod;
        const Answer answer = get(api, given, &pod);
        EXPECT_EQ(answer.outcome, outcome) << given;
        EXPECT_THAT(answer.cause, HasSubstr(cause));
    }
    EXPECT_THAT(api.server.output(), Not(HasSubstr("/elsewhere")));
    const Answer throttled = get(api, R"({"status": 429, "headers": {"Retry-After": 7}})");
    EXPECT_EQ(throttled.outcome, Outcome::kUnavailable);
    EXPECT_EQ(throttled.retry_after, 7s);
}

TEST(ApiClient, RefusesAHugeAnswer) {
    if (test::rounds(0, 1) == 0) GTEST_SKIP() << "it needs a quiet machine; use --long";
    k8s::Pod pod;
    MockApi api;
    const Answer answer = get(api, R"({"body": " ", "repeat": 17000000})", &pod);
    EXPECT_EQ(answer.outcome, Outcome::kUnavailable);
    EXPECT_THAT(answer.cause, HasSubstr("16 MiB"));
}

TEST(ApiClient, ReadsTheTokenAndTheCaForEachCall) {
    MockApi api;
    const MockApi other;
    const test::TempDir account;
    api.options.service_account = account / "";
    ApiClient client(api.options);
    const auto call_with = [&](const std::string& file, const std::string& text) {
        must(replace_file(account / file, text, 0600));
        return client.call(Verb::kGet, "/thing", nullptr, nullptr);
    };
    const auto ca_of = [](const MockApi& mock) {
        return must(read_file(mock.directory / "ca.crt", 1 << 20));
    };
    EXPECT_THAT(call_with("ca.crt", ca_of(other)).fix, HasSubstr("mount the service account's"));
    EXPECT_THAT(call_with("token", "a\nHeader: b").cause, HasSubstr("is not a token"));
    EXPECT_THAT(call_with("token", "first").cause, HasSubstr("cannot trust"));
    EXPECT_THAT(api.server.output(), Not(HasSubstr("GET /thing")));
    EXPECT_TRUE(call_with("ca.crt", ca_of(api)));
    api.set("token", "second");
    EXPECT_THAT(call_with("token", "first").cause, HasSubstr("401"));
    EXPECT_TRUE(call_with("token", "second"));
}

TEST(Kube, ReportsARealAgentsFaultsOnceTheServerLetsIt) {
    MockApi api;
    test::Node node;
    api.set("answer", R"({"status": 403, "body": {"message": "nodes is forbidden"}})");
    // The mock is no proxy, so a call would fail if it obeyed this.
    test::Process kube(api.kube(node.state()),
                       {{"https_proxy", "http://127.0.0.1:" + std::to_string(api.options.port)},
                        {"no_proxy", ""},
                        {"NO_PROXY", ""}});
    node.sim().fault("mlx5_0", "port-down");
    ASSERT_TRUE(kube.says("nodes is forbidden\" fix=\"check the chart's ClusterRole"));
    api.set("answer", "{}");
    EXPECT_TRUE(kube.says("event sent reason=RDMAPortDown"));
    EXPECT_TRUE(api.server.says("check the cable"));
    EXPECT_TRUE(api.server.says("since the plugin is away"));
    node.agent().stop();
    EXPECT_TRUE(api.server.says(R"("status":"True","reason":"RDMAAgentAway")"));
    EXPECT_EQ(kube.stop(SIGTERM), 0);
}

TEST(Kube, OnlyOneOfTwoSpeaksAndItEndsWithItsDirectory) {
    MockApi api;
    const test::TempDir scratch;
    const StateDir state{scratch / "state"};
    must(state.create());
    test::Process old_one(api.kube(state, "old"));
    ASSERT_TRUE(old_one.says("reporting"));
    test::Process new_one(api.kube(state, "new"));
    ASSERT_TRUE(new_one.says("waiting for this node's other"));
    ASSERT_TRUE(api.server.says("PATCH /api/v1/nodes/old/status"));
    EXPECT_THAT(new_one.output(), Not(HasSubstr("reporting")));
    old_one.stop();
    EXPECT_TRUE(new_one.says("reporting"));
    remove_tree(state.root);
    EXPECT_EQ(new_one.wait(), 1);
    EXPECT_THAT(new_one.output(), HasSubstr("was removed or replaced"));
}

TEST(Kube, HasNoDefaultServerAndRefusesBadFlags) {
    const test::TempDir scratch;
    const std::vector<std::pair<test::Command, std::string>> cases{
        {{"--node-name=n"}, "--api-host is required"},
        {{"--node-name=n", "--api-host=https://127.0.0.1"}, "not a URL"},
        {{"--node-name=../n", "--api-host=127.0.0.1"}, "pass spec.nodeName"},
        {{"--node-name=n", "--api-host=127.0.0.1", "--evict-after=-1"}, "--evict-after"},
        {{"--node-name=n", "--api-host=127.0.0.1"}, "pass the agent's --state-dir"}};
    for (const auto& [flags, complaint] : cases) {
        // With no token it could call nobody.
        test::Command command{test::program("verbshare-kube"), "--state-dir", scratch / "none",
                              "--service-account-dir", scratch / "none"};
        command.insert(command.end(), flags.begin(), flags.end());
        const test::Outcome outcome = test::run(command);
        EXPECT_NE(outcome.status, 0);
        EXPECT_THAT(outcome.output, HasSubstr(complaint));
    }
}

}  // namespace
}  // namespace verbshare::kube
