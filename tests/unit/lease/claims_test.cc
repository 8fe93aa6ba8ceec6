#include "native/lease/claims.h"

#include <map>
#include <random>

#include "tests/support/checks.h"

namespace verbshare::lease {
namespace {

HeldDevice device_with(size_t pages, size_t vars) {
    Fd table = test::must(
        wire::create_table({}, std::vector<wire::Page>(pages), std::vector<wire::Page>(vars)));
    return test::must(
        HeldDevice::adopt(test::must(open_file("/dev/null", O_RDONLY)), std::move(table)));
}

TEST(Claims, AnEntryHasOneOwnerAndOnlyAFullTableRefuses) {
    constexpr std::array<size_t, 2> kQuota{7, 3};
    const HeldDevice device = device_with(kQuota[0], kQuota[1]);
    std::array<std::optional<Claims>, 4> owners;
    std::array<std::map<uint32_t, size_t>, 2> owner_of;
    std::mt19937 random(test::seed());
    for (int step = 0; step < test::rounds(5000, 500000); ++step) {
        const size_t who = random() % owners.size();
        const size_t kind = random() % 2;
        Claims& claims = owners[who] ? *owners[who] : owners[who].emplace(device);
        if (const size_t action = random() % 20; action < 10) {
            const auto index = claims.claim(static_cast<Kind>(kind));
            ASSERT_EQ(index.code(), owner_of[kind].size() == kQuota[kind] ? EDQUOT : 0);
            ASSERT_TRUE(!index || owner_of[kind].emplace(*index, who).second);
        } else if (action < 19) {
            const uint32_t index = random() % kQuota[kind];
            claims.release(static_cast<Kind>(kind), index);
            std::erase_if(owner_of[kind], [&](const auto& held) {
                return held.first == index && held.second == who;
            });
        } else {
            owners[who].reset();
            for (auto& entries : owner_of) {
                std::erase_if(entries, [&](const auto& held) { return held.second == who; });
            }
        }
        const Use use = count_use(device);
        ASSERT_EQ(use.pages, owner_of[0].size());
        ASSERT_EQ(use.vars, owner_of[1].size());
    }
}

}  // namespace
}  // namespace verbshare::lease
