#include <random>

#include "agent/config/config.h"
#include "base/host/printable.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare {
namespace {

using Words = std::vector<std::string>;

constexpr const char* kEveryKey = R"(# No value here is a default.
version: v1
resourcePrefix: example.com
pools:
- resourceName: roce
  selectors:
    vendors: ["15b3"]
    deviceIDs: ["101e", "1021"]
    drivers: [mlx5_core]
    ifNames: [bond0]
    linkTypes: [ether]
    pciAddresses: ["0000:3b:00.0"]
    pfNames: ["p0#0-63,70"]
    functionTypes: [vf, sf]
  threadDomains: 64
  vars: 0
  bundle: {name: hca, count: 63, threadDomains: 8, vars: 1}
  preload: true
  memlock: 256Mi
  placement: perDevice
  rdmaCM: true
  deviceNode: real
  requirePortActive: false
  numaHints: false
  container:
    env: {MODE: "a: b"}
    mounts:
    - {hostPath: /opt/a, containerPath: /opt/b, readOnly: true}
)";

Config read(std::string_view text) {
    LoadedConfig loaded = parse_config(text, "config.yaml");
    EXPECT_EQ(loaded.errors, Words{}) << text;
    return loaded.config;
}

std::string meaning(std::string_view text) {
    return format_config(read(text), ConfigSyntax::kYaml);
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
    EXPECT_NE(text.find(from), std::string::npos) << from;
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
        text.replace(at, from.size(), to);
    }
    return text;
}

TEST(ConfigReading, EveryKeyReachesItsField) {
    const Config config = read(kEveryKey);
    EXPECT_EQ(config.resource_prefix, "example.com");
    const PoolConfig& pool = config.pools.at(0);
    EXPECT_EQ(pool.name, "roce");
    EXPECT_EQ(pool.selectors.vendors, Words{"15b3"});
    EXPECT_EQ(pool.selectors.device_ids, (Words{"101e", "1021"}));
    EXPECT_EQ(pool.selectors.drivers, Words{"mlx5_core"});
    EXPECT_EQ(pool.selectors.if_names, Words{"bond0"});
    EXPECT_EQ(pool.selectors.link_types, Words{"ether"});
    EXPECT_EQ(pool.selectors.pci_addresses, Words{"0000:3b:00.0"});
    EXPECT_EQ(format_pf_name(pool.selectors.pf_names.at(0)), "p0#0-63,70");
    EXPECT_EQ(pool.selectors.function_types, (Words{"vf", "sf"}));
    EXPECT_EQ(pool.thread_domains, 64U);
    EXPECT_EQ(pool.vars, 0U);
    EXPECT_EQ(pool.placement, pb::PLACEMENT_PER_DEVICE);
    EXPECT_TRUE(pool.rdma_cm && pool.real_device_node);
    EXPECT_FALSE(pool.require_port_active || pool.numa_hints);
    EXPECT_EQ(pool.env.at(0).name() + "=" + pool.env.at(0).value(), "MODE=a: b");
    EXPECT_EQ(pool.mounts.at(0).ShortDebugString(),
              R"(host_path: "/opt/a" container_path: "/opt/b" read_only: true)");
}

TEST(ConfigReading, NothingMeansOnePoolOfEveryPf) {
    for (const char* text :
         {"", "\n", "# a comment\n", "---\n", "{}", "null", "version: v1", "pools:\n",
          "pools: [{resourceName: mlx5, selectors: {functionTypes: [], ifNames: []}, container: "
          "}]"}) {
        EXPECT_EQ(meaning(text), format_config(default_config(), ConfigSyntax::kYaml)) << text;
    }
    const PoolConfig pool = default_config().pools.at(0);
    EXPECT_EQ(pool.selectors.function_types, Words{"pf"});
    EXPECT_FALSE(pool.thread_domains || pool.vars || pool.rdma_cm || pool.real_device_node);
    EXPECT_TRUE(pool.require_port_active && pool.numa_hints);
    EXPECT_TRUE(read("pools: []").pools.empty());
}

TEST(ConfigReading, ResourcesAreNamedAfterTheirPool) {
    const Config config = default_config();
    EXPECT_EQ(resource_name(config, config.pools[0], pb::UNIT_KIND_TD, {}), "rdma/mlx5-td");
    EXPECT_EQ(resource_name(config, config.pools[0], pb::UNIT_KIND_VAR, 0), "rdma/mlx5-0-var");
}

TEST(ConfigReading, AFileAsPeopleTypeItReadsAsTheCleanOne) {
    const std::string clean = meaning(kEveryKey);
    const std::vector<std::pair<std::string, std::string>> edits{
        {"\n", "\r\n"},
        {"\n", "\r"},
        {"\n", "  # why\n\n"},
        {"# No", "\xef\xbb\xbf# No"},
        {"version", "---\nversion"},
        {"true}\n", "true}\n---\n"},
        {R"(["15b3"])", "15B3"},
        {R"(["101e", "1021"])", "[0X101E, 0x1021]"},
        {R"("1021")", "1021"},
        {"[bond0]", "bond0"},
        {"[ether]", "Ethernet"},
        {R"(["0000:3b:00.0"])", "3B:00.0"},
        {R"("0000:3b:00.0")", R"("00000000:3B:00.0")"},
        {R"(["p0#0-63,70"])", "p0#0-63, 70"},
        {"[vf, sf]", "[VF, SF]"},
        {": 64", ": \"64\""},
        {"rdmaCM: true", "rdmaCM: Yes"},
        {"perDevice", "perdevice"},
        {"/opt/a", "/opt//./a/"},
        {"- resourceName", "  resourceName"},
    };
    for (const auto& [from, to] : edits) {
        EXPECT_EQ(meaning(replaced(kEveryKey, from, to)), clean) << to;
    }
    std::string utf16 = "\xff\xfe";
    for (const char c : replaced(kEveryKey, "\n", "\r\n")) {
        utf16.append({c, '\0'});
    }
    EXPECT_EQ(meaning(utf16), clean);
}

TEST(ConfigReading, AnchorsAndMergesAreFollowed) {
    EXPECT_EQ(meaning(R"(
pools:
- &first {resourceName: a, vars: 1, selectors: {ifNames: &ports [p0]}}
- &second {resourceName: b, vars: 2, threadDomains: 8, selectors: {pfNames: *ports}}
- {<<: [*first, *second], resourceName: c})"),
              meaning(R"(
pools:
- {resourceName: a, vars: 1, selectors: {ifNames: [p0]}}
- {resourceName: b, vars: 2, threadDomains: 8, selectors: {pfNames: [p0]}}
- {resourceName: c, vars: 1, threadDomains: 8, selectors: {ifNames: [p0]}})"));
}

TEST(ConfigReading, WhatIsPrintedReadsBackInBothSyntaxes) {
    Config config = read(kEveryKey);
    for (const char* value : {"", "no", "~", "\"\\\n\t\x1b\x7f", "é 語 😀", "\u0085\u00a0\u2028"}) {
        config.pools.at(0).env.at(0).set_value(value);
        for (const ConfigSyntax syntax : {ConfigSyntax::kYaml, ConfigSyntax::kJson}) {
            const std::string text = format_config(config, syntax);
            EXPECT_EQ(text.find('\x1b'), std::string::npos);
            EXPECT_EQ(read(text).pools.at(0).env.at(0).value(), value) << text;
            EXPECT_EQ(meaning(text), format_config(config, ConfigSyntax::kYaml));
        }
    }
}

TEST(ConfigReading, AFileThatCannotBeReadIsNamed) {
    const test::TempDir directory;
    EXPECT_EQ(load_config(directory.write("a.yaml", kEveryKey)).config.pools.size(), 1U);
    for (const Path& path : {directory / "missing", directory.path(), Path("/dev/zero")}) {
        const LoadedConfig loaded = load_config(path);
        ASSERT_EQ(loaded.errors.size(), 1U);
        EXPECT_TRUE(loaded.errors[0].starts_with(path.native() + ": ")) << loaded.errors[0];
    }
}

TEST(ConfigProperty, ADamagedFileIsRefusedInPlainTextOrReadsBack) {
    std::mt19937 random(test::seed());
    const Words pieces{"\n", " ",   ":",    ",",    "- ",    "[",    "]",   "{",
                       "}",  "&a ", "*a",   "<<: ", "\"",    "'",    "#",   "?",
                       "|",  "\t",  "\x1b", "\xff", "---\n", "!!x ", {'\0'}};
    int accepted = 0;
    for (int round = 0; round < test::rounds(3000, 300000); ++round) {
        std::string text = kEveryKey;
        for (size_t edits = 1 + random() % 3; edits > 0; --edits) {
            text.replace(random() % text.size(), random() % 4, pieces[random() % pieces.size()]);
        }
        const LoadedConfig loaded = parse_config(text, "f");
        for (const std::string& error : loaded.errors) {
            ASSERT_EQ(printable(error), error);
            ASSERT_NE(error.find("line "), std::string::npos) << error;
            ASSERT_TRUE(loaded.config.pools.empty());
        }
        if (!loaded.errors.empty()) continue;
        ++accepted;
        const std::string printed = format_config(loaded.config, ConfigSyntax::kYaml);
        ASSERT_EQ(meaning(printed), printed) << text;
    }
    EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace verbshare
