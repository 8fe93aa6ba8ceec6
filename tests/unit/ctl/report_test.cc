#include "ctl/report.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <gtest/gtest.h>

#include "ctl/doctor.h"
#include "ctl/render.h"

namespace verbshare::ctl {
namespace {

constexpr int64_t kNow = 1800000000;

// A healthy node of one device, with `changes` merged in.
pb::Status node(const std::string& changes = "") {
    pb::Status status;
    status.set_version(VERBSHARE_VERSION);
    EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(R"(
        ready: true plugin_connected: true registered: "rdma/roce-td"
        memlock_bytes: -1 pools {name: "roce" devices: 1}
        devices {address: "0000:3b:00.0" name: "mlx5_bond_0" node: "uverbs0" mlx5: true
                 pool: "roce" port_active: true stock_pages: 440 wanted_pages: 440}
        units {resource: "rdma/roce-td" pool: "roce" device: "0000:3b:00.0"
               units: 256 granted: 72 free: 184})" + changes,
                                                              &status));
    return status;
}

std::string faulty(const std::string& reason, const std::string& cause, const std::string& fix,
                   int code = EIO) {
    return R"(devices {address: "0000:af:00.0" name: "mlx5_1" node: "uverbs1" mlx5: true
                       pool: "roce" fault {since_unix_seconds: 1799999280 reason: ')" +
           reason + "' message: '" + cause + "; " + fix +
           "' problem {code: " + std::to_string(code) + " cause: '" + cause + "' fix: '" + fix +
           "'}}}";
}

// The checks that did not pass, as "result name".
std::string trouble(const Result<pb::Status>& status, bool in_cluster = true) {
    const report::Doctor doctor = diagnose(status, {kNow, in_cluster});
    std::string found;
    for (const report::Check& check : doctor.checks()) {
        if (check.result() == "ok") continue;
        EXPECT_NE(check.fix(), "") << check.message();
        found += (found.empty() ? "" : ", ") + check.result() + " " + check.name();
    }
    EXPECT_EQ(doctor.ok(), found.find("fail") == std::string::npos);
    return found;
}

TEST(Report, StatusHasATableOfResourcesAndOneOfLeases) {
    const pb::Status status = node(faulty("port_down", "the port is down", "check the cable") + R"(
        units {resource: "rdma/roce-td" device: "0000:af:00.0" units: 256 unhealthy: 256}
        leases {container {namespace: "ml" pod: "bench-4" name: "main"} device: "0000:3b:00.0"
                state: "open" holders: 2 pages_used: 10 page_quota: 8 findings: "over-use"
                non_cached_pages_used: 3}
        leases {id: "5f2c" device: "0000:3b:00.0" state: "ready" page_quota: 64})");
    EXPECT_EQ(
        render(status_report(status), kNow),
        "RESOURCE      DEVICE        NAME         UNITS  GRANTED  FREE  HEALTH\n"
        "rdma/roce-td  0000:3b:00.0  mlx5_bond_0    256       72   184  ok\n"
        "rdma/roce-td  0000:af:00.0  mlx5_1         256        0     0  port down, 12m\n"
        "\n"
        "CONTAINER        DEVICE        STATE  HOLDERS  PAGES  VARS  QPS  CQS  MRS  PDS  NOTE\n"
        "ml/bench-4/main  0000:3b:00.0  open         2   10/8   0/0    0    0    0    0  over-use, "
        "3 non-cached\n"
        "(5f2c)           0000:3b:00.0  ready        0   0/64   0/0    0    0    0    0\n"
        "\n"
        "0000:af:00.0: the port is down; check the cable\n");
}

TEST(Report, StatusShowsWhatTheKubeletLacksAndHowLongALeaseHasDrained) {
    const std::string changes =
        "units {resource: 'rdma/roce-var'} leases {state: 'draining' since_unix_seconds: "
        "1799999400}";
    const std::string text = render(status_report(node(changes)), kNow);
    EXPECT_NE(text.find("\nrdma/roce-var: not registered"), std::string::npos) << text;
    EXPECT_NE(text.find("draining, 10m"), std::string::npos) << text;
    EXPECT_EQ(
        render(status_report(node(changes + "plugin_connected: false")), kNow).find("kubelet"),
        std::string::npos);
}

// Such a node with a pool of claims in place of its own.
pb::Status claimed_node(const std::string& changes) {
    pb::Status status = node(changes);
    status.mutable_registered()->erase(status.mutable_registered()->begin());
    status.mutable_units(0)->set_resource("roce:threadDomains");
    status.mutable_units(0)->set_dra(true);
    return status;
}

constexpr const char* kOffering = "driver_connected: true registered: 'roce:threadDomains' ";
constexpr const char* kLacksCdi =
    "driver_connected: true driver_problem {cause: 'no CDI' fix: 'turn it on'} ";

TEST(Report, StatusSaysWhyClaimsGetNothingAndDoesNotBlameThePlugin) {
    const auto remarks = [](const std::string& changes) {
        const std::string text = render(status_report(claimed_node(changes)), kNow);
        return text.substr(text.find("ok\n"));
    };
    EXPECT_EQ(remarks(kOffering), "ok\n");
    EXPECT_EQ(remarks(kLacksCdi),
              "ok\n\nroce:threadDomains: not offered to claims: no CDI; turn it on\n");
    EXPECT_NE(remarks("").find("claims: no DRA driver offers the pools"), std::string::npos);
    const std::string json = to_json(status_report(claimed_node(kLacksCdi)));
    for (const char* part : {R"("dra": true)", R"("driverConnected": true)",
                             R"("driverProblem": "no CDI; turn it on")"}) {
        EXPECT_NE(json.find(part), std::string::npos) << json;
    }
}

TEST(Report, StatusCountsObjectsAndGivesEachNoticeALine) {
    const std::string text = render(
        status_report(node("leases {id: 'a' qps: 1 cqs: 2 mrs: 3 pds: 4 devx_objects: 5} "
                           "notices {reason: 'open_refused' count: 2 problem {cause: 'c' fix: 'f'} "
                           "container {namespace: 'ml' pod: 'p' name: 'main'}} "
                           "notices {container {namespace: 'ml' pod: 'q'} problem {cause: 'd'}}")),
        kNow);
    for (const char* part : {"  1    2    3    4  5 DEVX\n",
                             "\nml/p/main: open refused (2x): c; f\n", "\nml/q: d\n"}) {
        EXPECT_NE(text.find(part), std::string::npos) << text;
    }
}

TEST(Report, DevicesWithTheSameFaultShareALine) {
    const std::string down = faulty("port_down", "down", "plug it in");
    const pb::Status status = node(down + down + down);
    EXPECT_EQ(trouble(status), "fail ports");
    EXPECT_NE(render(status_report(status), kNow).find("0000:af:00.0 and 2 more: down"),
              std::string::npos);
}

TEST(Report, NoTextFromAPodOrSysfsReachesATerminalRaw) {
    const std::string nasty = "\x1b[2J\r\nforged\x7f\u009b\u202e";
    pb::Status status = node(faulty("unusable", "x", "y"));
    status.add_problems()->set_cause(nasty);
    status.add_pools()->set_name(nasty);
    status.add_units()->set_dra(true);
    status.mutable_driver_problem()->set_cause(nasty);
    pb::DeviceStatus& device = *status.mutable_devices(1);
    device.set_name(nasty);
    device.add_interfaces(nasty);
    device.add_notes()->set_fix(nasty);
    device.mutable_fault()->set_message(nasty);
    device.mutable_fault()->mutable_problem()->set_cause(nasty);
    device.mutable_fault()->mutable_problem()->set_fix(nasty);
    pb::LeaseStatus& lease = *status.add_leases();
    lease.mutable_container()->set_pod(nasty);
    lease.add_findings(nasty);
    status.mutable_pools(0)->add_warnings()->set_cause(nasty);
    pb::Notice& notice = *status.add_notices();
    notice.mutable_container()->set_pod(nasty);
    notice.mutable_problem()->set_cause(nasty);
    status.mutable_devices(0)->mutable_fault()->set_reason("paused");

    const std::string json = to_json(status_report(status));
    for (const std::string& text :
         {render(status_report(status), kNow), render(devices_report(status), kNow),
          render(pause_report(status, ""), kNow), render(diagnose(status, {kNow}), kNow), json}) {
        EXPECT_NE(text.find("forged"), std::string::npos);
        EXPECT_EQ(text.find("\nforged"), std::string::npos) << text;
        EXPECT_TRUE(std::ranges::all_of(text, [](char c) {
            return c == '\n' || (c >= ' ' && c <= '~');
        })) << text;
    }
    report::Status parsed;
    ASSERT_TRUE(google::protobuf::util::JsonStringToMessage(json, &parsed).ok());
    EXPECT_EQ(parsed.leases(0).pod(), nasty);
}

TEST(Report, TheNamesInJsonStayAsReleased) {
    std::string json = to_json(status_report(node(faulty("paused", "m", "f") + "leases {}")));
    std::erase_if(json, [](char c) { return c == ' ' || c == '\n'; });
    for (const char* part :
         {R"({"version":")" VERBSHARE_VERSION
          R"(","ready":true,"pools":[{"name":"roce","devices":1,)",
          R"("resources":[{)"
          R"("resource":"rdma/roce-td","pool":"roce","device":"0000:3b:00.0","units":256,)"
          R"("granted":72,"free":184,"unhealthy":0,"registered":true)",
          R"("leases":[{"id":"","pool":"","device":"","namespace":"","pod":"","container":"",)"
          R"("state":"","since":"","holders":0,"pagesUsed":0,"pageQuota":0,"varsUsed":0,)"
          R"("varQuota":0,"findings":[])",
          R"("devices":[{"address":"0000:3b:00.0","name":"mlx5_bond_0","node":"uverbs0",)"
          R"("firmware":"","mlx5":true,"function":"","linkType":"","interfaces":[],"numaNode":0,)"
          R"("portActive":true,"pool":"roce","notes":[],"resets":0,"pages":0,"vars":0,)"
          R"("stock":{"pages":440,"wantedPages":440,"vars":0,"wantedVars":0)",
          R"("fault":{"reason":"paused","message":"m;f","since":"2027-01-15T07:48:00Z")",
          R"("problems":[])"}) {
        EXPECT_NE(json.find(part), std::string::npos) << part << "\nis not in\n" << json;
    }
}

TEST(Doctor, AHealthyNodePassesEveryCheck) {
    EXPECT_EQ(render(diagnose(node(), {kNow, true}), kNow),
              "ok    agent     version " VERBSHARE_VERSION
              " answers\n"
              "ok    driver    1 mlx5 device\n"
              "ok    nodes     the agent has opened 1 device\n"
              "ok    devx      works on 1 device\n"
              "ok    ports     1 port active\n"
              "ok    netns     shared RDMA netns mode\n"
              "ok    pools     1 pool with 1 device\n"
              "ok    stock     440 pages and 0 VARs in reserve\n"
              "ok    leases    0 leases\n"
              "ok    kubelet   1 resource registered\n"
              "ok    memlock   unlimited\n");
}

TEST(Doctor, EachTroubleIsFoundByItsOwnCheckAndHasAFix) {
    const std::vector<std::pair<std::string, std::string>> cases{
        {faulty("absent", "gone", "see dmesg"), "fail driver"},
        {faulty("firmware_hung", "hung", "reset it"), "fail driver"},
        {faulty("unusable", "no such node", "mount it", ENOENT), "fail nodes"},
        {faulty("unusable", "cannot open a context", "update the firmware"), "fail devx"},
        {faulty("port_down", "down", "plug it in"), "fail ports"},
        {faulty("stock_short", "short", "stop the neighbour"), "fail stock"},
        {faulty("paused", "paused", "resume"), "fail stock"},
        {"devices {address: 'a' pool: 'roce'}", "warn ports"},
        {"devices {address: 'a' notes {cause: 'not an mlx5 device'}}", ""},
        {"exclusive_netns: true", "fail netns"},
        {"problems {cause: 'a state file is torn' fix: 'remove it'}", "fail agent"},
        {"version: '0.0.1'", "warn agent"},
        {"ready: false", "warn agent"},
        {"pools {name: 'ib'}", "warn pools"},
        {"units {resource: 'rdma/roce-var'}", "fail kubelet"},
        {"plugin_connected: false", "fail kubelet"},
        {"memlock_bytes: 8388608", "fail memlock"},
        {"memlock_bytes: 1073741824", "warn memlock"},
        {"leases {findings: 'over-use'}", "warn leases"},
        {"leases {state: 'draining' since_unix_seconds: 1799999000}", "warn leases"},
        {"leases {state: 'draining' since_unix_seconds: 1799999999}", ""},
    };
    for (const auto& [changes, expected] : cases) {
        EXPECT_EQ(trouble(node(changes)), expected) << changes;
    }
    EXPECT_EQ(trouble(node("plugin_connected: false"), false), "warn kubelet");
    EXPECT_EQ(trouble(fail(ECONNREFUSED, "no agent").with_fix("start one")), "fail agent");
}

TEST(Doctor, APoolOfClaimsIsTheDriversAndNotThePlugins) {
    const std::string offering = kOffering;
    const std::vector<std::pair<std::string, std::string>> cases{
        {offering, ""},
        {"", "fail claims"},
        {kLacksCdi, "fail claims"},
        {offering + "plugin_connected: false", "warn kubelet"},
        {offering + "units {resource: 'rdma/ib-td'}", "fail kubelet"},
        {offering + "selinux_enforcing: true", "warn selinux, warn selinux"},
        {"selinux_enforcing: true", "fail claims, warn selinux, warn selinux, warn selinux"},
    };
    for (const auto& [changes, expected] : cases) {
        EXPECT_EQ(trouble(claimed_node(changes)), expected) << changes;
    }
    EXPECT_EQ(trouble(claimed_node(""), false), "warn claims");
    EXPECT_EQ(trouble(node(kLacksCdi)), "");
    const pb::Status orphaned = node("driver_problem {cause: 'claims are left' fix: 'start it'}");
    EXPECT_EQ(trouble(orphaned), "fail claims");
    EXPECT_TRUE(render(status_report(orphaned), kNow).ends_with("\nclaims are left; start it\n"));
    const pb::Status both = claimed_node(offering + "units {resource: 'a/b'} registered: 'a/b'");
    EXPECT_NE(render(diagnose(both, {kNow}), kNow)
                  .find("ok    kubelet   1 resource registered\n"
                        "ok    claims    the DRA driver offers its pools\n"),
              std::string::npos);
}

TEST(Doctor, ASemicolonInAPathIsNotTheStartOfTheFix) {
    const Error away = fail(ECONNREFUSED, "no agent runs on /a; b").with_fix("start it; or not");
    const report::Check check = diagnose(away, {kNow}).checks(0);
    EXPECT_EQ(check.message(), "no agent runs on /a; b");
    EXPECT_EQ(check.fix(), "start it; or not");
}

TEST(Doctor, WithNoDeviceNothingIsVouchedFor) {
    pb::Status status = node("problems {cause: 'mlx5_ib is not loaded' fix: 'load it'}");
    status.clear_devices();
    status.mutable_pools(0)->set_devices(0);
    EXPECT_EQ(trouble(status), "fail driver");
    EXPECT_EQ(render(diagnose(status, {kNow}), kNow).find("devx"), std::string::npos);
}

}  // namespace
}  // namespace verbshare::ctl
