#include "native/lease/claims.h"

#include <map>
#include <random>

#include "native/lease/registers.h"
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

TEST(Claims, AReservationIsWholeOrNothing) {
    const HeldDevice device = device_with(5, 0);
    Claims first(device), second(device);
    ASSERT_TRUE(first.reserve(3, Reservation::kFirm));
    EXPECT_FALSE(second.reserve(3, Reservation::kFirm));
    EXPECT_EQ(count_reservable(device, 5), 2);
    EXPECT_TRUE(second.reserve(2, Reservation::kYielding));
    EXPECT_EQ(count_reservable(device, 5), 0);
}

TEST(Claims, ADedicatedPageIsCountedAndIsNeverAReservedOne) {
    const HeldDevice device = device_with(4, 0);
    Claims first(device), second(device);
    ASSERT_TRUE(first.reserve(1, Reservation::kYielding));
    ASSERT_TRUE(second.reserve(1, Reservation::kYielding));
    const uint32_t page = test::must(first.claim_dedicated_page());
    EXPECT_TRUE(first.claim_dedicated_page());
    EXPECT_EQ(first.claim_dedicated_page().code(), EDQUOT);
    EXPECT_TRUE(first.claim(Kind::kPage) && second.claim(Kind::kPage));
    EXPECT_EQ(count_use(device).non_cached_pages, 2);
    first.release(Kind::kPage, page);
    EXPECT_EQ(count_use(device).non_cached_pages, 1);
}

TEST(Claims, AFirmPageIsAlwaysThereAndAYieldingOneGoesLast) {
    if (fewest_pages(getpagesize()) != 1) GTEST_SKIP() << "a context needs two of these pages";
    enum Has { kNothing, kFirm, kYielding };
    constexpr uint32_t kQuota = 5;
    const HeldDevice device = device_with(kQuota, 0);
    std::array<std::optional<Claims>, 8> owners;
    std::array<Has, 8> has{};
    std::mt19937 random(test::seed());
    for (int step = 0; step < test::rounds(5000, 500000); ++step) {
        const size_t who = random() % owners.size();
        const uint32_t unreserved = count_reservable(device, kQuota);
        if (!owners[who]) {
            const bool firm = random() % 2 == 0;
            const bool reserved = owners[who].emplace(device).reserve(
                1, firm ? Reservation::kFirm : Reservation::kYielding);
            ASSERT_EQ(reserved, unreserved > 0);
            has[who] = !reserved ? kNothing : firm ? kFirm : kYielding;
        } else if (random() % 3 == 0) {
            owners[who].reset();
        } else {
            const bool any_free = count_use(device).pages < kQuota;
            ASSERT_EQ(owners[who]->claim(Kind::kPage).code(),
                      has[who] == kFirm || any_free ? 0 : EDQUOT);
            if (has[who] == kNothing && unreserved > 0) {
                ASSERT_EQ(count_reservable(device, kQuota), unreserved - 1);
            }
            if (has[who] == kFirm) has[who] = kNothing;
        }
    }
}

TEST(Registers, APlanFillsItsPagesAndNeverExceedsThem) {
    for (const size_t page_bytes : {4096, 16384, 65536}) {
        const uint32_t fewest = page_bytes == 65536 ? 2 : 1;
        const uint32_t most = 512 / (page_bytes / 2048);
        EXPECT_EQ(fewest_pages(page_bytes), fewest);
        for (uint32_t pages = 0; pages <= 1100; ++pages) {
            ASSERT_EQ(pages_for(plan_registers(pages, page_bytes), page_bytes),
                      std::clamp(pages, fewest, most));
        }
    }
}

TEST(Registers, AreCountedAsLibmlx5CountsThem) {
    EXPECT_EQ(pages_for({}, 4096), 8);
    EXPECT_EQ(pages_for({}, 65536), 2);
    EXPECT_EQ(pages_for({3, 1}, 4096), 3);
    EXPECT_EQ(pages_for({64, 0}, 4096), 32);
    for (const Registers refused : {Registers{4, 4}, {0, 0}, {513, 0}, {16, -1}, {INT_MAX, 0}}) {
        EXPECT_FALSE(pages_for(refused, 4096));
    }
}

}  // namespace
}  // namespace verbshare::lease
