// The keys that let a pod run unchanged: bundle, preload and memlock.
#include <gmock/gmock.h>

#include "agent/config/config.h"

namespace verbshare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

LoadedConfig with_keys(const std::string& keys) {
    return parse_config("pools: [{resourceName: mlx5, " + keys + "}]", "f");
}

std::string bundle_name(const std::string& keys) {
    const Config config = with_keys(keys).config;
    return resource_name(config, config.pools.at(0), pb::UNIT_KIND_BUNDLE, std::nullopt);
}

TEST(BundleKeys, APoolHasNoBundleUnlessItSaysSo) {
    EXPECT_FALSE(default_config().pools[0].bundle);
    EXPECT_FALSE(with_keys("preload: true").config.pools.at(0).bundle);
    EXPECT_THAT(format_config(default_config(), ConfigSyntax::kYaml), Not(HasSubstr("bundle")));
    EXPECT_THAT(with_keys("bundle: null").errors,
                ElementsAre(HasSubstr("write {} for its defaults")));
    EXPECT_THAT(with_keys("bundle: true").errors, ElementsAre(HasSubstr("expected a map")));
}

TEST(BundleKeys, ItsNameIsThePoolsOrItsOwnWithAnyPrefix) {
    EXPECT_EQ(bundle_name("bundle: {}"), "rdma/mlx5");
    EXPECT_EQ(bundle_name("placement: perDevice, bundle: {name: hca_a}"), "rdma/hca_a");
    EXPECT_EQ(bundle_name("bundle: {name: nvidia.com/hca_a}"), "nvidia.com/hca_a");
    for (const std::string name :
         {"a_", "_a", "a/b/c", "/a", "a/", "kubernetes.io/a", "a b", ".."}) {
        EXPECT_THAT(with_keys("bundle: {name: '" + name + "'}").errors,
                    ElementsAre(HasSubstr("pools[0].bundle.name (line 1): Kubernetes ")))
            << name;
    }
    EXPECT_THAT(parse_config("pools: [{resourceName: a_, bundle: {}}]", "f").errors,
                ElementsAre(HasSubstr("give the bundle a name")));
}

TEST(BundleKeys, ANameThatClashesIsAnErrorWithBothLines) {
    EXPECT_THAT(parse_config(R"(pools:
- resourceName: a
  bundle: {name: b-0-td}
- resourceName: b
  placement: perDevice
  bundle: {}
- resourceName: c
  bundle:
    name: example.com/b
- resourceName: d
  bundle: {name: d-var}
)",
                             "f")
                    .errors,
                ElementsAre("f: pools[0].bundle.name (line 3): pools[1].resourceName (line 4) also "
                            "gives a resource named \"b-0-td\"; give the bundle another name",
                            HasSubstr("(line 9): pools[1].bundle (line 6) also gives"),
                            HasSubstr("(line 11): pools[3].resourceName (line 10) also gives")));
    EXPECT_THAT(with_keys("bundle: {name: mlx5-0-td}").errors, IsEmpty());
    EXPECT_THAT(with_keys("threadDomains: 0, bundle: {name: mlx5-td}").errors, IsEmpty());
}

TEST(BundleKeys, ItsSizeIsANumberWithinTheLimit) {
    EXPECT_EQ(with_keys("bundle: {threadDomains: 16384}")
                  .config.pools.at(0)
                  .bundle.value_or(BundleConfig())
                  .thread_domains,
              16384U);
    EXPECT_THAT(with_keys("bundle: {threadDomains: 0}").errors,
                ElementsAre(HasSubstr("from 1 to")));
    for (const std::string size : {"auto", "16385", "-1", "010", "1.5"}) {
        EXPECT_THAT(with_keys("bundle: {vars: " + size + "}").errors,
                    ElementsAre(HasSubstr("from 0 to 16384")))
            << size;
    }
}

TEST(MemlockKey, ReadsSizesAsKubernetesWritesThem) {
    const auto bytes = [](const std::string& text) {
        return with_keys("memlock: " + text).config.pools.at(0).memlock;
    };
    EXPECT_EQ(bytes("256Mi"), 256U << 20);
    EXPECT_EQ(bytes("4G"), 4'000'000'000U);
    EXPECT_EQ(bytes("1073741824"), 1U << 30);
    EXPECT_EQ(bytes("Unlimited"), kUnlimitedMemlock);
    for (const std::string text : {"0", "-1", "256", "256m", "256MB", "1.5Gi", "Gi", "infinity",
                                   "01Gi", "99999999999Ti", "99999999999999999999999"}) {
        EXPECT_THAT(with_keys("memlock: " + text).errors, ElementsAre(HasSubstr("such as 256Mi")))
            << text;
    }
}

}  // namespace
}  // namespace verbshare
