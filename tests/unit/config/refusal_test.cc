#include <gtest/gtest.h>

#include "agent/config/config.h"

namespace verbshare {
namespace {

using Words = std::vector<std::string>;

Words errors_of(std::string_view text) {
    return parse_config(text, "config.yaml").errors;
}

testing::AssertionResult refused(const std::string& text, std::string_view part) {
    const Words errors = errors_of(text);
    if (errors.size() == 1 && errors[0].find(part) != std::string::npos) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << text.substr(0, 200) << " gave " << testing::PrintToString(errors);
}

std::string pool(const std::string& keys) {
    return "pools: [{resourceName: a, " + keys + "}]";
}

std::string mount_at(const std::string& path) {
    return pool("container: {mounts: [{hostPath: /a, containerPath: " + path + "}]}");
}

TEST(ConfigRefusal, AllErrorsComeAtOnceWithFileLinePathAndFix) {
    EXPECT_EQ(errors_of(R"(pools:
- resourceName: a
  selectors:
    deviceId: ["1021"]
    vars: 1
  ifNames: [eth0]
  placement: tight
  placement: pack
- threadDomain: 4
)"),
              (Words{
                  "config.yaml: pools[0].selectors.deviceId (line 4): unknown key; did you mean "
                  "deviceIDs?",
                  "config.yaml: pools[0].selectors.vars (line 5): wrong level; it belongs in an "
                  "item of pools",
                  "config.yaml: pools[0].ifNames (line 6): wrong level; it belongs under a pool's "
                  "selectors",
                  "config.yaml: pools[0].placement (line 7): \"tight\" is not allowed; use pack, "
                  "spread or perDevice",
                  "config.yaml: pools[0].placement (line 8): repeats the key on line 7; keep one",
                  "config.yaml: pools[1].threadDomain (line 9): unknown key; did you mean "
                  "threadDomains?",
                  "config.yaml: pools[1].resourceName (line 9): missing; name the pool, as in "
                  "`resourceName: mlx5`",
              }));
}

TEST(ConfigRefusal, AnUnknownKeyGetsTheNearestRightOne) {
    EXPECT_TRUE(refused("Pools: []", "did you mean pools?"));
    EXPECT_TRUE(refused("prefix: a", "did you mean resourcePrefix?"));
    EXPECT_TRUE(refused(pool("thread_domains: 1"), "did you mean threadDomains?"));
    EXPECT_TRUE(refused(pool("ifName: a"), "did you mean ifNames, under a pool's selectors?"));
    EXPECT_TRUE(refused(pool("resourcePrefix: a"), "belongs at the top level"));
    EXPECT_TRUE(refused("colour: red", "use version, resourcePrefix or pools"));
    EXPECT_TRUE(refused(R"("\e[2J": 1)", R"("\x1b[2J" (line 1))"));
    EXPECT_TRUE(refused("config: {pools: []}", "the chart's values"));
}

TEST(ConfigRefusal, TheMellanoxPluginsFileIsPointedToMigrate) {
    const Words errors = errors_of(R"({
  "periodicUpdateInterval": 300,
  "configList": [{
    "resourceName": "hca_shared_devices_a",
    "rdmaHcaMax": 1000,
    "devices": ["ib0"]
  }]
})");
    const Words expected{"remove it", "verbsharectl migrate", "bundle.count", "selectors.ifNames"};
    ASSERT_EQ(errors.size(), expected.size());
    for (size_t index = 0; index < errors.size(); ++index) {
        EXPECT_NE(errors[index].find(expected[index]), std::string::npos) << errors[index];
    }
    EXPECT_TRUE(refused("apiVersion: v1", "verbsharectl migrate"));
}

TEST(ConfigRefusal, AValueThatIsWrongOrAmbiguous) {
    for (const char* count : {"-1", "1.5", "1e3", "1k", "0x10", "true", "4294967296", "''"}) {
        EXPECT_TRUE(refused(pool(std::string("vars: ") + count), "not a number of units"));
    }
    for (const char* address : {"3b", "3b:00", "3b:00.8", "3b:20.0", "100:00.0", "0:0:3b:00.0"}) {
        EXPECT_TRUE(refused(pool(std::string("selectors: {pciAddresses: '") + address + "'}"),
                            "not a PCI address"));
    }
    for (const char* name : {"p0#", "p0#7-3", "p0#1-2-3", "p0#a", "p0#1,"}) {
        EXPECT_TRUE(
            refused(pool(std::string("selectors: {pfNames: '") + name + "'}"), "not a range"));
    }
    EXPECT_TRUE(refused(pool("threadDomains: 010"), "leading 0"));
    EXPECT_TRUE(refused(pool("selectors: {vendors: [15b3, 15b]}"), "vendors[1] (line 1)"));
    EXPECT_TRUE(refused(pool("selectors: {ifNames: 'eth0, eth1'}"), "write a list"));
    EXPECT_TRUE(refused(pool("selectors: {ifNames: ['eth*']}"), "no patterns"));
    EXPECT_TRUE(refused(pool("selectors: {ifNames: [~]}"), "an empty item"));
    EXPECT_TRUE(refused(pool("selectors: {linkTypes: roce}"), "use infiniband or ether"));
    EXPECT_TRUE(refused(pool("selectors: [{vendors: 15b3}]"), "expected a map, not a list"));
    EXPECT_TRUE(refused(pool("vars: [1]"), "expected one value, not a list"));
    EXPECT_TRUE(refused(pool("numaHints: 1"), "use true or false"));
    EXPECT_TRUE(refused("version: v2", "use v1"));
    EXPECT_TRUE(refused("pools: [mlx5]", "expected a map"));
    EXPECT_TRUE(refused("just words", "line 1: expected a map"));
}

TEST(ConfigRefusal, AKeyWithNoValueIsNotTakenForItsDefault) {
    for (const char* keys : {"  vars:\n", "  placement: ~\n", "  selectors: {ifNames: }\n"}) {
        EXPECT_TRUE(
            refused(std::string("pools:\n- resourceName: a\n") + keys, "(line 3): has no value"));
    }
    EXPECT_TRUE(refused("pools:\n- resourceName:\n", "(line 2): has no value"));
}

TEST(ConfigRefusal, ANameThatKubernetesWouldRefuse) {
    const auto named = [](const std::string& name, const std::string& placement = "pack") {
        return "pools: {resourceName: '" + name + "', placement: " + placement + "}";
    };
    for (const std::string& name : Words{"", "-a", "..", "a b", "é", std::string(60, 'a')}) {
        EXPECT_TRUE(refused(named(name), "Kubernetes would refuse"));
    }
    EXPECT_EQ(errors_of(named(std::string(59, 'a'))), Words{});
    EXPECT_EQ(errors_of(named("Hca_1.b")), Words{});
    EXPECT_TRUE(refused(named(std::string(55, 'a'), "perDevice"), "at most 54"));
    EXPECT_TRUE(refused(named("rdma/a"), "resourcePrefix"));
    for (const std::string& prefix :
         Words{"", "RDMA", "a_b", "a..b", "a-", "rdma/", "kubernetes.io", "x.kubernetes.io",
               "requests.a", std::string(245, 'a')}) {
        EXPECT_TRUE(refused("resourcePrefix: '" + prefix + "'", "Kubernetes"));
    }
}

TEST(ConfigRefusal, PoolsWhoseResourcesWouldShareAName) {
    const std::string numbered = "{resourceName: a, placement: perDevice}";
    EXPECT_TRUE(refused("pools: [{resourceName: a}, {resourceName: a}]", "has the same name"));
    EXPECT_TRUE(refused("pools: [" + numbered + ", {resourceName: a-0}]", "collides"));
    EXPECT_TRUE(refused("pools: [{resourceName: a-12}, " + numbered + "]", "collides"));
    for (const std::string other : {"a-01", "a-x", "a-0, placement: perDevice"}) {
        std::string pools = "pools: [" + numbered;
        pools.append(", {resourceName: ").append(other).append("}]");
        EXPECT_EQ(errors_of(pools), Words{});
    }
}

TEST(ConfigRefusal, ContainerEditsThatCouldDisagree) {
    const auto pools = [](const std::string& first, const std::string& second) {
        return "pools:\n- {resourceName: a, container: {" + first +
               "}}\n- {resourceName: b, container: {" + second + "}}";
    };
    const std::string mount = "mounts: {hostPath: /a, containerPath: /x}";
    EXPECT_EQ(errors_of(pools("env: {A: 1}, " + mount, "env: {A: '1'}, " + mount)), Words{});
    EXPECT_TRUE(refused(pools("env: {A: 1}", "env: {A: 2}"),
                        "(line 3): disagrees with pools[0].container.env.A (line 2)"));
    EXPECT_TRUE(refused(pools(mount, "mounts: {hostPath: /b, containerPath: /x/}"), "disagrees"));
    EXPECT_TRUE(refused(pools(mount, "mounts: {hostPath: /a, containerPath: /x, readOnly: true}"),
                        "disagrees"));
    EXPECT_TRUE(refused(pool("container: {mounts: [&m {hostPath: /a, containerPath: /x}, *m]}"),
                        "keep one"));
}

TEST(ConfigRefusal, ContainerEditsThatWouldBreakAPod) {
    for (const char* path : {"/", "/run", "/run/verbshare", "/run/verbshare/grants/x",
                             "/var/run/verbshare/lib", "/dev", "//dev/infiniband/uverbs0"}) {
        EXPECT_TRUE(refused(mount_at(path), "which verbshare fills"));
    }
    EXPECT_EQ(errors_of(mount_at("/run/verbshare/library")), Words{});
    EXPECT_TRUE(refused(mount_at("x"), "absolute path"));
    EXPECT_TRUE(refused(mount_at("/x/../run"), "no '..'"));
    EXPECT_TRUE(refused(pool("container: {mounts: {hostPath: /a}}"), "containerPath (line 1)"));
    EXPECT_TRUE(refused(pool("container: {env: {VERBSHARE_GRANTS: /x}}"), "remove it"));
    EXPECT_TRUE(refused(pool("container: {env: {A=B: x}}"), "not a variable's name"));
    EXPECT_TRUE(refused(pool("container: {env: {A: }}"), "has no value"));
    EXPECT_TRUE(refused(pool("container: {env: [{name: A, value: b}]}"), "expected a map"));
    for (const std::string value : {"\\0", "\xff", "a\xc3", "\xed\xa0\x80"}) {
        EXPECT_TRUE(refused(pool("container: {env: {A: \"" + value + "\"}}"), "is not text"));
    }
}

TEST(ConfigRefusal, TextThatIsNotYaml) {
    EXPECT_TRUE(refused("version: v1\npools: [{resourceName: a}\n", "not valid YAML"));
    EXPECT_TRUE(refused("pools:\n\t- resourceName: a\n", "line 2: indented with a tab"));
    EXPECT_TRUE(refused("version:\u00a0v1\npools: []\n", "line 1: has a no-break space"));
    EXPECT_TRUE(refused("version: v1\n---\npools: []\n", "line 3: a second YAML document"));
    EXPECT_TRUE(refused("```yaml\npools: []\n```\n", "line 1: a Markdown fence"));
    EXPECT_TRUE(refused("{\n  // why\n  \"pools\": []\n}\n", "line 2: a comment starts with #"));
    EXPECT_TRUE(refused(",", "stray comma"));
    EXPECT_TRUE(refused("pools: *nowhere", "anchor"));
    EXPECT_TRUE(refused("<<: 1", "merges maps only"));
}

TEST(ConfigRefusal, WhatIsTooLargeOrTooDeep) {
    EXPECT_EQ(errors_of(std::string(kMaxConfigSize, '#')), Words{});
    EXPECT_TRUE(refused(std::string(kMaxConfigSize + 1, '#'), "larger than 256 KiB"));
    EXPECT_TRUE(refused(std::string(100000, '['), "nested more than 16 deep"));
    EXPECT_TRUE(refused("pools: &loop [*loop]", "inside its own anchor"));

    const auto aliases = [](int levels, int width) {
        std::string text = "k0: &k0 x\n";
        for (int level = 1; level <= levels; ++level) {
            text += "k" + std::to_string(level) + ": &k" + std::to_string(level) + " [";
            for (int copy = 0; copy < width; ++copy) {
                text += "*k" + std::to_string(level - 1) + ",";
            }
            text += "]\n";
        }
        return text;
    };
    EXPECT_TRUE(refused(aliases(10, 10), "aliases expanded"));
    EXPECT_TRUE(refused(aliases(5000, 1), "nested more than 16 deep"));

    std::string pools = "pools:\n";
    std::string keys;
    for (size_t index = 0; index < 150; ++index) {
        pools += "- resourceName: p" + std::to_string(index) + "\n";
        keys += "key" + std::to_string(index) + ": 1\n";
    }
    EXPECT_TRUE(refused(pools, "at most 64"));
    EXPECT_EQ(errors_of(keys).back(), "config.yaml: and 50 more errors");
}

}  // namespace
}  // namespace verbshare
