#include "ctl/migrate.h"

#include <gmock/gmock.h>

#include <random>

#include "agent/config/config.h"

namespace verbshare::ctl {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kOldJson = R"({
  "configList": [{
    "resourceName": "fabric",
    "rdmaHcaMax": 1000,
    "devices": ["ib0", "ib1"]
  }]
}
)";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
        text.replace(at, from.size(), to);
    }
    return text;
}

// The JSON's first line is the file's fourth.
std::string config_map(const std::string& json) {
    return "kind: ConfigMap\ndata:\n  config.json: |\n    " + replaced(json, "\n", "\n    ") + "\n";
}

std::string as_string(const std::string& json) {
    return '"' + replaced(replaced(json, "\"", "\\\""), "\n", "\\n") + '"';
}

std::string policy(const std::string& json, const std::string& more = "") {
    return "kind: NicClusterPolicy\nspec:\n  rdmaSharedDevicePlugin:\n    config: '" +
           replaced(json, "\n", " ") + "'\n" + more;
}

std::string resource(const std::string& name, const std::string& selectors,
                     const std::string& more = R"("rdmaHcaMax": 63)") {
    return R"({"resourceName": ")" + name + R"(", "selectors": {)" + selectors + "}, " + more + "}";
}

// Item n is on line n + 2.
Migration migrate_list(const std::vector<std::string>& items) {
    std::string list;
    for (const std::string& item : items) {
        list += (list.empty() ? "\n" : ",\n") + item;
    }
    return migrate(R"({"configList": [)" + list + "]}", "old");
}

Config config_of(const Migration& migration) {
    EXPECT_THAT(migration.errors, IsEmpty());
    const LoadedConfig loaded = parse_config(replaced(migration.values, "config:\n", ""), "new");
    EXPECT_THAT(loaded.errors, IsEmpty());
    return loaded.config;
}

std::vector<std::string> names_of(const Migration& migration) {
    const Config config = config_of(migration);
    std::vector<std::string> names;
    names.reserve(config.pools.size());
    for (const PoolConfig& pool : config.pools) {
        names.push_back(resource_name(config, pool, pb::UNIT_KIND_BUNDLE, std::nullopt));
    }
    return names;
}

constexpr const char* kIb0 = R"("ifNames": ["ib0"])";
constexpr const char* kIb1 = R"("ifNames": ["ib1"])";

TEST(Migrate, AResourceBecomesABundleAndNothingElse) {
    const Migration migration = migrate(kOldJson, "old");
    EXPECT_THAT(migration.notes, IsEmpty());
    EXPECT_THAT(names_of(migration), ElementsAre("rdma/fabric"));
    const PoolConfig pool = config_of(migration).pools.at(0);
    EXPECT_EQ(pool.bundle->count, 1000);
    EXPECT_EQ(pool.bundle->thread_domains, 32U);
    EXPECT_EQ(pool.thread_domains, 0);
    EXPECT_EQ(pool.vars, 0);
    EXPECT_TRUE(pool.rdma_cm);
    EXPECT_THAT(pool.selectors.if_names, ElementsAre("ib0", "ib1"));
    EXPECT_THAT(pool.selectors.function_types, ElementsAre("pf", "vf"));
}

TEST(Migrate, NamesKeepTheirPrefixCaseAndLength) {
    const std::string longest(63, 'x');
    EXPECT_THAT(names_of(migrate_list({
                    resource("Hca_A", kIb0, R"("rdmaHcaMax": 1, "resourcePrefix": "example.com")"),
                    resource("007", kIb1, R"("rdmaHcaMax": 99999999999, "resourcePrefix": "")"),
                    resource(longest, R"("ifNames": ["ib2"])"),
                })),
                ElementsAre("example.com/Hca_A", "rdma/007", "rdma/" + longest));
}

TEST(Migrate, KeysMatchInAnyCaseAndNullIsNoValue) {
    const Migration migration = migrate(R"({"CONFIGLIST": [{"resourcename": "a", "RdmaHcaMax": 5,
        "resourcePrefix": null, "devices": null, "Selectors": {"vendors": ["15b3"], "ifNames": [],
        "deviceIds": ["101e"], "drivers": ["mlx5_core"], "linktypes": ["ether"]}}]})",
                                        "old");
    EXPECT_THAT(migration.notes, IsEmpty());
    EXPECT_THAT(migration.values, HasSubstr(R"(
        vendors: ["15b3"]
        deviceIDs: ["101e"]
        drivers: ["mlx5_core"]
        linkTypes: ["ether"]
)"));
}

TEST(Migrate, EveryFormOfTheFileGivesTheSameValues) {
    const std::string object = R"({"data": {"config.json": )" + as_string(kOldJson) + "}}";
    const std::string stale =
        "metadata: {annotations: {last-applied: " + as_string(R"({"configList": []})") + "}}\n";
    const std::string others = replaced(std::string(40, 'x'), "x", "kind: Service\n---\n");
    const std::string expected = migrate(kOldJson, "old").values;
    for (const std::string& text :
         {std::string(kOldJson), replaced(kOldJson, "  ", "\t"), config_map(kOldJson) + stale,
          config_map(replaced(kOldJson, "  ", "\t")), object, policy(kOldJson),
          "data: {a: " + as_string("\\uFEFF" + replaced(kOldJson, "\n", "\\r\n")) + "}",
          R"({"kind": "List", "items": [{"data": {"a": "b"}}, )" + object + "]}",
          others + config_map(kOldJson) + "---\n" + policy(kOldJson) + "---\n"}) {
        const std::string crlf = replaced(text, "\n", "\r\n");
        std::string utf16 = "\xff\xfe";
        for (const char letter : crlf) {
            utf16 += {letter, '\0'};
        }
        for (const std::string& saved : {text, crlf, "\xef\xbb\xbf" + crlf, utf16}) {
            EXPECT_EQ(migrate(saved, "old").values, expected) << saved;
        }
    }
}

TEST(Migrate, AResourceThatGaveNoPodAnMlx5DeviceIsLeftOutWithTheReason) {
    for (const auto& [item, reason] : std::vector<std::pair<std::string, std::string>>{
             {resource("a", kIb0, R"("rdmaHcaMax": 0)"), "its rdmaHcaMax is 0"},
             {resource("a", kIb0, R"("rdmaHcaMax": 1, "resourcePrefix": "my_prefix")"),
              "Kubernetes would refuse \"my_prefix\""},
             {resource("a_", kIb0), "Kubernetes would refuse"},
             {resource("a", R"("vendors": ["8086"])"), "\"8086\" is not mlx5"},
             {resource("a", R"("drivers": ["mlx4_core"])"), "\"mlx4_core\" is not mlx5"},
             {resource("a", R"("vendors": ["15B3"])"), "write \"15b3\""},
             {resource("a", R"("linkTypes": ["Ethernet"])"), "write \"ether\""},
             {resource("a", R"("linkTypes": ["IB"])"), "use infiniband or ether"},
             {resource("a", R"("ifNames": ["ib*"])"), "no patterns"},
         }) {
        const Migration migration = migrate_list({item, resource("b", kIb0)});
        EXPECT_THAT(names_of(migration), ElementsAre("rdma/b")) << item;
        EXPECT_THAT(migration.notes, testing::Contains(HasSubstr(reason)));
        EXPECT_THAT(migration.notes.back(), HasSubstr("old: configList[0] (line 2): \"a"));
        EXPECT_THAT(migrate_list({item}).errors, ElementsAre(HasSubstr("has no resource")));
    }
}

TEST(Migrate, WhatTheOldPluginIgnoredSelectsNothingHereEither) {
    const Migration migration = migrate_list(
        {resource("a", R"("vendors": ["8086", "15b3"], "pciAddresses": ["0000:3b:00.0"])")});
    const Selectors selectors = config_of(migration).pools.at(0).selectors;
    EXPECT_THAT(selectors.vendors, ElementsAre("15b3"));
    EXPECT_THAT(selectors.pci_addresses, IsEmpty());
    EXPECT_THAT(migration.notes, ElementsAre(HasSubstr("vendors[0] (line 2): left out"),
                                             HasSubstr("pciAddresses (line 2): left out")));
}

TEST(Migrate, ADeviceInTwoResourcesIsNoted) {
    const auto notes = [](const char* first, const char* second) {
        return migrate_list({resource("a", first), resource("b", second)}).notes;
    };
    const char* all = R"("vendors": ["15b3"])";
    EXPECT_THAT(notes(kIb0, kIb1), IsEmpty());
    EXPECT_THAT(notes(kIb0, kIb0), ElementsAre(HasSubstr(R"("b" loses every device to "a")")));
    EXPECT_THAT(notes(all, kIb0), ElementsAre(HasSubstr("loses every device")));
    EXPECT_THAT(notes(kIb0, all), ElementsAre(HasSubstr("loses any device that is also in")));
}

TEST(Migrate, APolicysOwnSettingsAreNoted) {
    EXPECT_THAT(
        migrate(policy(kOldJson, "    useCdi: true\n  nodeSelector: {a: b}\n"), "old").notes,
        ElementsAre(HasSubstr("useCdi (line 5)"), HasSubstr("nodeSelector (line 6)")));
}

TEST(Migrate, BadInputGetsOneErrorWithTheFilesLineAndNoValues) {
    const auto changed = [](const char* from, const char* to) {
        return replaced(kOldJson, from, to);
    };
    for (const auto& [text, error] : std::vector<std::pair<std::string, std::string>>{
             {changed("1000", "-1"), "old: configList[0].rdmaHcaMax (line 4): \"-1\" is not a"},
             {config_map(changed("1000", "1.5")), "rdmaHcaMax (line 7)"},
             {config_map(changed("\"fabric\",", "\"fabric\"")), "line 7: not valid"},
             {"\ndata: {a: " + as_string(changed("1000", "[1]")) + "}", "rdmaHcaMax (line 2)"},
             {changed("1000", "1, \"RdmaHcaMax\": 2"), "repeats the key on line 4"},
             {changed("resourceName", "name"), "(line 2): has no resourceName"},
             {changed("fabric", "rdma/fabric"),
              "resourceName (line 3): \"rdma/fabric\" has a slash"},
             {changed("devices", "ifNames"), "neither selectors nor devices"},
             {changed("1000", R"(1, "selectors": {"vendors": ["15b3"]})"), "has both"},
             {config_map(kOldJson) + "---\n" + policy(changed("ib1", "ib2")), "a second config"},
             {R"({"configList": []})", "has no resource"},
             {R"({"resourceList": []})", "has no configList"},
             {"", "has no configList"},
             {std::string(100'000, '['), "line 1"},
             {"&a {items: [*a]}", "inside its own anchor"},
         }) {
        const Migration migration = migrate(text, "old");
        EXPECT_THAT(migration.errors, ElementsAre(HasSubstr(error))) << text.substr(0, 400);
        EXPECT_EQ(migration.values, "");
    }
    EXPECT_THAT(migrate_list({resource("a", kIb0), resource("a", kIb1)}).errors,
                ElementsAre(HasSubstr("(line 3): repeats the name on line 2")));
    EXPECT_THAT(migrate_list(std::vector(65, resource("a", kIb0))).errors,
                ElementsAre(HasSubstr("at most 64")));
}

TEST(Migrate, ADamagedFileGivesEitherErrorsOrValuesThatTheAgentReads) {
    std::mt19937 random(13);
    constexpr std::string_view kLetters = "{}[]\",:|&*-#\n\t\\ a0\xff";
    int accepted = 0;
    for (int round = 0; round < 500; ++round) {
        std::string text = round % 2 == 0 ? config_map(kOldJson) : policy(kOldJson);
        for (int edits = 1 + round % 3; edits > 0; --edits) {
            const size_t at = random() % text.size();
            text[at] = kLetters[random() % kLetters.size()];
        }
        const Migration migration = migrate(text, "old");
        ASSERT_NE(migration.values.empty(), migration.errors.empty()) << text;
        if (migration.values.empty()) continue;
        EXPECT_EQ(config_of(migration).pools.size(), 1) << text;
        ++accepted;
    }
    EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace verbshare::ctl
