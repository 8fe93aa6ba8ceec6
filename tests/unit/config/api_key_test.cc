// The key that says how pods get a pool's units.
#include <gmock/gmock.h>

#include "agent/config/config.h"

namespace verbshare {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

LoadedConfig with_api(const std::string& value_and_more) {
    return parse_config("pools: [{resourceName: mlx5, api: " + value_and_more + "}]", "f");
}

TEST(ApiKey, IsTheDevicePluginUnlessItSaysDra) {
    EXPECT_FALSE(default_config().pools[0].dra);
    EXPECT_FALSE(with_api("devicePlugin").config.pools.at(0).dra);
    const Config config = with_api("dra").config;
    EXPECT_EQ(resource_name(config, config.pools.at(0), pb::UNIT_KIND_TD, {}),
              "mlx5:threadDomains");
    EXPECT_EQ(resource_name(config, config.pools.at(0), pb::UNIT_KIND_VAR, {}), "mlx5:vars");
    for (const char* value : {"both", "true", "[dra]"}) {
        EXPECT_THAT(with_api(value).errors, ElementsAre(HasSubstr("pools[0].api (line 1)")));
    }
}

TEST(ApiKey, DraRefusesOnlyWhatAClaimCannotMean) {
    EXPECT_THAT(with_api("dra, bundle: {}").errors,
                ElementsAre(AllOf(HasSubstr("pools[0].bundle"), HasSubstr("claim every NIC"))));
    EXPECT_THAT(with_api("dra, placement: perDevice").errors,
                ElementsAre(AllOf(HasSubstr("pools[0].placement"), HasSubstr("a selector"))));
    EXPECT_THAT(with_api("dra, placement: spread, numaHints: false, preload: true, memlock: 1Gi, "
                         "rdmaCM: true, deviceNode: real, overUse: evict")
                    .errors,
                IsEmpty());
}

}  // namespace
}  // namespace verbshare
