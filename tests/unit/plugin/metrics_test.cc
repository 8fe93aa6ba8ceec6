#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "plugin/metrics/collectors.h"
#include "plugin/metrics/http_server.h"
#include "tests/support/checks.h"
#include "tests/support/process.h"

namespace verbshare::plugin {
namespace {

using test::must;
using testing::HasSubstr;
using testing::Not;

// Has a series of every metric.
std::string troubled_node(const std::string& broken = "") {
    pb::Status status;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(R"(
        devices { address: "a" name: "mlx5_0" firmware: "28.1" pool: "p" resets: 2 }
        devices { address: "b" pool: "p" fault { reason: "port_down" } }
        devices { address: "in-no-pool" }
        units { resource: "rdma/p-td" pool: "p" device: "a" units: 9 granted: 5 free: 3 unhealthy: 1 }
        units { resource: "on:vars" pool: "on" dra: true } registered: "on:vars"
        units { resource: "off:vars" pool: "off" dra: true }
        leases { device: "c" state: "open" container { namespace: "n" pod: "kv" name: "claim:nic" } }
        leases { pool: "p" device: "a" state: "open" container { namespace: "n" pod: "kv" name: "c" }
                 pages_used: 10 non_cached_pages_used: 3 page_quota: 8 findings: "over-use"
                 qps: 1 cqs: 2 mrs: 3 pds: 4 devx_objects: 5 }
        leases { pool: "p" device: "a" state: "ready" container { namespace: "n" pod: "kv" name: "c" }
                 page_quota: 1 var_quota: 1 }
        leases { pool: "p" device: "a" state: "draining" since_unix_seconds: 900 page_quota: 9
                 container { namespace: "n" pod: "gone" name: "c" } }
        leases { pool: "p" device: "a" state: "draining" since_unix_seconds: 990 }
        leases { pool: "p" device: "a" state: "open" findings: "pd-destroyed" page_quota: 1 }
        leases { pool: "p" device: "a" state: "open" findings: "pd-destroyed" }
        leases { pool: "p" device: "a" state: "open" container { pod: "\"}\\\n" } }
        leases { pool: "p" device: "b" state: "reset" page_quota: 9 container { pod: "gone" } }
        notices { reason: "device_reset" pool: "p" device: "b"
                  container { namespace: "n" pod: "kv" name: "c" } }
        opens { bounds_seconds: [0.005, 10]
                series { result: "ok" count: 3 sum_seconds: 4 cumulative_counts: [1, 2] } })",
                                                              &status));
    CallCounter calls;
    calls.count("rdma/p-td", "Allocate", true);
    return render_metrics({.trouble = {{"rdma/p-td", ""}, {"rdma/p-var", "refused"}},
                           .calls = calls.Collect(),
                           .broken = broken},
                          &status, 1000);
}

TEST(Metrics, EachSaysWhatTheStatusSays) {
    const std::string page = troubled_node();
    for (
        const std::string series : {
            R"(agent_connected 1)",
            R"(node_broken 0)",
            R"(device_info{device="a",firmware="28.1",name="mlx5_0",pool="p"} 1)",
            R"(device_healthy{device="a",pool="p"} 1)",
            R"(device_healthy{device="b",pool="p"} 0)",
            R"(device_fault{device="b",pool="p",reason="port_down"} 1)",
            R"(device_resets_total{device="a",pool="p"} 2)",
            R"(units{device="a",pool="p",resource="rdma/p-td",state="free"} 3)",
            R"(units{device="a",pool="p",resource="rdma/p-td",state="granted"} 5)",
            R"(units{device="a",pool="p",resource="rdma/p-td",state="unhealthy"} 1)",
            R"(leases{device="a",pool="p",state="open"} 4)",
            R"(leases{device="b",pool="p",state="draining"} 0)",
            R"(lease_draining_seconds{device="a",pool="p"} 100)",
            R"(lease_draining_seconds{device="b",pool="p"} 0)",
            R"(container_quota{container="c",device="a",kind="page",namespace="n",pod="kv"} 9)",
            R"(container_quota{container="c",device="a",kind="var",namespace="n",pod="kv"} 1)",
            R"(container_used{container="c",device="a",kind="page",namespace="n",pod="kv"} 10)",
            R"(container_non_cached_pages{container="c",device="a",namespace="n",pod="kv"} 3)",
            R"(container_used{container="",device="a",kind="var",namespace="",pod="\"}\\\n"} 0)",
            R"(lease_findings{container="c",device="a",finding="over-use",namespace="n",pod="kv"} 1)",
            R"(lease_findings{container="",device="a",finding="pd-destroyed",namespace="",pod=""} 2)",
            R"(container_objects{container="c",device="a",namespace="n",pod="kv",pool="p",type="qp"} 1)",
            R"(container_objects{container="c",device="a",namespace="n",pod="kv",pool="p",type="cq"} 2)",
            R"(container_objects{container="c",device="a",namespace="n",pod="kv",pool="p",type="mr"} 3)",
            R"(container_objects{container="c",device="a",namespace="n",pod="kv",pool="p",type="pd"} 4)",
            R"(container_objects{container="c",device="a",namespace="n",pod="kv",pool="p",type="devx"} 5)",
            R"(container_notice{container="c",device="b",namespace="n",pod="kv",pool="p",reason="device_reset"} 1)",
            R"(leases{device="b",pool="p",state="reset"} 1)",
            R"(opens_total{result="ok"} 3)",
            R"(open_duration_seconds_bucket{result="ok",le="0.005"} 1)",
            R"(open_duration_seconds_bucket{result="ok",le="10"} 2)",
            R"(open_duration_seconds_bucket{result="ok",le="+Inf"} 3)",
            R"(open_duration_seconds_sum{result="ok"} 4)",
            R"(claims_offered{pool="on"} 1)",
            R"(claims_offered{pool="off"} 0)",
            R"(container_used{container="claim:nic",device="c",kind="page",namespace="n",pod="kv"} 0)",
            R"(kubelet_registered{resource="rdma/p-td"} 1)",
            R"(kubelet_registered{resource="rdma/p-var"} 0)",
            R"(kubelet_calls_total{method="Allocate",resource="rdma/p-td",result="ok"} 1)",
            R"(kubelet_calls_total{method="Allocate",resource="rdma/p-td",result="error"} 0)",
        }) {
        EXPECT_THAT(page, HasSubstr("\nverbshare_" + series + "\n"));
    }
    EXPECT_THAT(page, Not(HasSubstr("in-no-pool")));
    EXPECT_THAT(page, Not(HasSubstr("gone")));
    EXPECT_THAT(page, Not(HasSubstr(R"(claims_offered{pool="p"})")));
}

TEST(Metrics, ABrokenNodeHasNoFreeUnit) {
    const std::string page = troubled_node("the disk is full");
    EXPECT_THAT(page, HasSubstr("\nverbshare_node_broken 1\n"));
    EXPECT_THAT(page, HasSubstr(R"(state="free"} 0)"));
    EXPECT_THAT(page, HasSubstr(R"(state="unhealthy"} 4)"));
}

TEST(Metrics, PassPromtool) {
    if (test::run({"promtool", "--version"}).status != 0) GTEST_SKIP() << "promtool is missing";
    test::Process promtool({"promtool", "check", "metrics"});
    promtool.send(troubled_node());
    promtool.close_input();
    EXPECT_EQ(promtool.wait(), 0) << promtool.output();
}

TEST(Metrics, EveryOneIsDocumented) {
    const std::string manual = must(read_file(test::source_dir() / "docs/metrics.md", 1 << 20));
    std::istringstream page(troubled_node());
    int metrics = 0;
    for (std::string word; page >> word;) {
        if (word != "TYPE" || !(page >> word)) continue;
        EXPECT_THAT(manual, HasSubstr("| `" + word + "` |"));
        ++metrics;
    }
    EXPECT_EQ(metrics, 21);
}

TEST(Readiness, NeedsAReadyAgentAndEveryResourceRegistered) {
    pb::Reply reply;
    EXPECT_THAT(check_ready({}, reply).error().message.c_str(), HasSubstr("still trying"));
    reply.mutable_status()->set_ready(true);
    EXPECT_TRUE(check_ready({}, reply));
    EXPECT_EQ(check_ready({.agent_there = fail(ENOSYS, "older")}, reply).code(), ENOSYS);
    EXPECT_TRUE(check_ready({.trouble = {{"rdma/a", ""}}}, reply));
    EXPECT_STREQ(check_ready({.trouble = {{"rdma/a", "why"}}}, reply).error().message.c_str(),
                 "rdma/a is not registered: why");
}

// An API server that is away must not make Kubernetes delete the pod that serves.
TEST(Readiness, DoesNotDependOnTheDraDriver) {
    pb::Reply reply;
    reply.mutable_status()->set_ready(true);
    reply.mutable_status()->add_units()->set_dra(true);
    reply.mutable_status()->mutable_driver_problem()->set_cause("the API server is away");
    EXPECT_TRUE(check_ready({}, reply));
}

TEST(MetricsAddress, TakesHostAndPortInEachUsualForm) {
    EXPECT_EQ(must(parse_address("localhost:9477")).host, "localhost");
    EXPECT_EQ(must(parse_address("[::1]:9477")).host, "::1");
    EXPECT_EQ(must(parse_address(":9477")).host, "");
    EXPECT_EQ(must(parse_address(":9477")).port, "9477");
    for (const char* bad :
         {"", "9477", "host:", "host:http", "host:-1", "h:65536", "::1", "h:1 "}) {
        EXPECT_EQ(parse_address(bad).code(), EINVAL) << bad;
    }
}

}  // namespace
}  // namespace verbshare::plugin
