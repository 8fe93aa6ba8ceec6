#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>
#include <random>

#include "base/host/files.h"
#include "base/unix_socket.h"
#include "tests/support/checks.h"
#include "wire/protocol.h"
#include "wire/table.h"

namespace verbshare::test {
namespace {

using wire::RequestKind;

constexpr int kAllSeals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;

int request_error(const wire::Request& request, size_t fd_count) {
    return wire::parse_request(bytes_of(request), fd_count).code();
}

template <typename T>
std::string as_string(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

Result<wire::Table> table_from(const std::string& bytes, int seals = kAllSeals) {
    const Fd file(memfd_create("table", MFD_ALLOW_SEALING));
    must(write_all(file.get(), bytes));
    fcntl(file.get(), F_ADD_SEALS, seals);
    return wire::Table::read(file.get());
}

TEST(Protocol, AcceptsARequestOnlyWithTheFdsThatItAnnounces) {
    const wire::Request most{.kind = RequestKind::kHandBack,
                             .grant_count = wire::kMaxGrants,
                             .device_count = wire::kMaxDevices};
    const size_t fds = wire::kMaxGrants + 2 * wire::kMaxDevices;
    static_assert(fds <= kMaxPassedFds);
    EXPECT_EQ(request_error(most, fds), 0);
    EXPECT_EQ(request_error(most, fds - 1), EPROTO);
    EXPECT_EQ(request_error(most, fds + 1), EPROTO);
}

TEST(Protocol, RefusesARequestThatIsOutOfBounds) {
    EXPECT_EQ(request_error({.grant_count = 1}, 1), 0);
    EXPECT_EQ(request_error({.magic = 0, .grant_count = 1}, 1), EPROTO);
    EXPECT_EQ(request_error({.version = 2, .grant_count = 1}, 1), EPROTO);
    EXPECT_EQ(request_error({.kind = RequestKind{3}, .grant_count = 1}, 1), EPROTO);
    EXPECT_EQ(request_error({.grant_count = 0}, 0), EPROTO);
    EXPECT_EQ(request_error({.grant_count = wire::kMaxGrants + 1}, wire::kMaxGrants + 1), EPROTO);
    EXPECT_EQ(request_error({.grant_count = 1, .device_count = 1}, 3), EPROTO);
    // Twice this many devices is 0 in 32 bits.
    EXPECT_EQ(request_error(
                  {.kind = RequestKind::kHandBack, .grant_count = 1, .device_count = 1U << 31}, 1),
              EPROTO);
}

TEST(Protocol, IgnoresTheEndOfALongerMessageUpToTheLimit) {
    const std::string request = as_string(wire::Request{.grant_count = 1}) + std::string(5000, 'x');
    for (size_t size = 0; size < request.size(); ++size) {
        const bool fits = size >= sizeof(wire::Request) && size <= wire::kMaxMessageSize;
        const auto parsed = wire::parse_request(std::as_bytes(std::span(request.data(), size)), 1);
        ASSERT_EQ(parsed.code(), fits ? 0 : EPROTO) << size;
    }
}

TEST(Protocol, DeliversARefusalWhole) {
    const std::string longest(767, 'x');
    const auto reply = wire::parse_reply(bytes_of(wire::refusal(fail(EBUSY, longest, "cut"))), 0);
    ASSERT_EQ(reply.code(), EBUSY);
    EXPECT_EQ(reply.error().message.view(), longest);
}

TEST(Protocol, ARefusalKeepsItsCauseAndFixApartWhateverTheyHold) {
    wire::Reply reply = wire::refusal(fail(EBUSY, "pod a; b").with_fix("wait; or end it"));
    const Error whole = wire::parse_reply(bytes_of(reply), 0).error();
    EXPECT_EQ(whole.cause(), "pod a; b");
    EXPECT_EQ(whole.fix(), "wait; or end it");
    for (const uint32_t unknown : {0U, 24U, UINT32_MAX}) {
        reply.fix_size = unknown;
        const Error unsplit = wire::parse_reply(bytes_of(reply), 0).error();
        EXPECT_EQ(unsplit.cause(), "pod a; b; wait; or end it");
        EXPECT_EQ(unsplit.fix(), "");
    }
}

TEST(Protocol, RefusesAMalformedReply) {
    EXPECT_EQ(wire::parse_reply(bytes_of(wire::Reply{.device_count = 2}), 4).code(), 0);
    EXPECT_EQ(wire::parse_reply(bytes_of(wire::Reply{.device_count = 2}), 3).code(), EPROTO);
    EXPECT_EQ(wire::parse_reply(bytes_of(wire::Reply{.device_count = 65}), 130).code(), EPROTO);
    EXPECT_EQ(wire::parse_reply(bytes_of(wire::Reply{.error = -EIO}), 0).code(), EPROTO);
    wire::Reply endless{.error = EIO};
    endless.message.fill('x');
    EXPECT_EQ(wire::parse_reply(bytes_of(endless), 0).error().message.view().size(), 767);
}

TEST(Table, ReadsAsItWasWritten) {
    std::mt19937 random(seed());
    for (const uint32_t size : {0U, 1U, 2U, 17U, 1024U, wire::kMaxTableEntries}) {
        std::vector<wire::Page> entries(size + 1 + random() % 3);
        for (wire::Page& page : entries) {
            page = {.handle = static_cast<uint32_t>(random()), .mmap_offset = random() << 12};
        }
        const std::span all(entries);
        const Fd file = must(wire::create_table({.lease_id = 9, .address = {"a"}}, all.first(size),
                                                all.subspan(size)));
        const wire::Table table = must(wire::Table::read(file.get()));
        EXPECT_EQ(table.header().lease_id, 9);
        EXPECT_STREQ(table.header().address.data(), "a");
        ASSERT_EQ(table.pages().size(), size);
        ASSERT_EQ(table.vars().size(), all.size() - size);
        EXPECT_EQ(memcmp(table.pages().data(), all.data(), table.pages().size_bytes()), 0);
        EXPECT_EQ(memcmp(table.vars().data(), &all[size], table.vars().size_bytes()), 0);
    }
}

TEST(Table, ThatCannotBeMadeReportsTheRealCause) {
    rlimit before{};
    getrlimit(RLIMIT_NOFILE, &before);
    const rlimit low{64, before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);
    std::vector<Result<Fd>> tables;
    while (tables.emplace_back(wire::create_table({}, {}, {}))) {
    }
    setrlimit(RLIMIT_NOFILE, &before);
    EXPECT_EQ(tables.back().code(), EMFILE);
}

TEST(Table, CannotBeChangedByAHolder) {
    const Fd file = must(wire::create_table({}, {}, {}));
    EXPECT_EQ(pwrite(file.get(), "x", 1, 0), -1);
    EXPECT_EQ(ftruncate(file.get(), 1), -1);
    EXPECT_EQ(ftruncate(file.get(), 1 << 20), -1);
    EXPECT_EQ(mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, file.get(), 0), MAP_FAILED);
}

TEST(Table, MustBeASealedMemfd) {
    const std::string sound = as_string(wire::TableHeader{});
    EXPECT_TRUE(table_from(sound));
    for (const int missing : {F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE}) {
        EXPECT_EQ(table_from(sound, kAllSeals & ~missing).code(), EPROTO);
    }
    EXPECT_EQ(wire::Table::read(must(open_file("/dev/zero", O_RDONLY)).get()).code(), EPROTO);
    EXPECT_EQ(wire::Table::read(-1).code(), EPROTO);
}

TEST(Table, IsRefusedUnlessItsHeaderDescribesIt) {
    wire::TableHeader endless;
    endless.name.fill('x');
    for (const wire::TableHeader& header : {endless,
                                            {.magic = 0},
                                            {.version = 2},
                                            {.header_size = 200, .page_count = 1},
                                            {.page_count = 1},
                                            {.page_count = 1, .var_count = UINT32_MAX}}) {
        EXPECT_EQ(table_from(as_string(header)).code(), EPROTO);
    }
    EXPECT_EQ(table_from("").code(), EPROTO);
    EXPECT_EQ(table_from(as_string(wire::TableHeader{}) + "x").code(), EPROTO);
    EXPECT_EQ(table_from(as_string(wire::TableHeader{.header_size = 228}) + "1234").code(), EPROTO);
}

TEST(Table, MayHaveALongerHeaderInALaterRelease) {
    const auto table = table_from(as_string(wire::TableHeader{.header_size = 232, .var_count = 1}) +
                                  "12345678" + as_string(wire::Page{.handle = 5}));
    ASSERT_TRUE(table);
    EXPECT_EQ(table->vars()[0].handle, 5);
}

}  // namespace
}  // namespace verbshare::test
