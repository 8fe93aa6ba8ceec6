#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/support/checks.h"
#include "wire/owners.h"

namespace verbshare::wire {
namespace {

using test::must;

TEST(OwnersFile, OneThatCouldFaultOrWaitIsRefused) {
    const auto code_for = [](off_t size, int seals) {
        const Fd file(memfd_create("owners", MFD_CLOEXEC | MFD_ALLOW_SEALING));
        EXPECT_EQ(ftruncate(file.get(), size), 0);
        EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
        return check_owners(file.get()).code();
    };
    const int fixed = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW;
    EXPECT_EQ(code_for(kOwnersFileSize, fixed), 0);
    EXPECT_EQ(code_for(kOwnersFileSize - 1, fixed), EPROTO);
    for (const int seal :
         {F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE, F_SEAL_FUTURE_WRITE}) {
        EXPECT_EQ(code_for(kOwnersFileSize, fixed ^ seal), EPROTO) << seal;
    }
    EXPECT_EQ(check_owners(must(open_file("/dev/null", O_RDWR)).get()).code(), EPROTO);
}

TEST(OwnersFile, AProgramThatLocksAllItsMemoryDoesNotLockIt) {
    const Fd file = must(create_owners());
    if (mlockall(MCL_FUTURE) != 0) GTEST_SKIP() << "it may not lock memory";
    const auto owners = map_owners(file.get());
    munlockall();
    ASSERT_TRUE(owners);
    (*owners)->exported_vars.back() = 1;
    struct stat status {};
    ASSERT_EQ(fstat(file.get(), &status), 0);
    EXPECT_LT(status.st_blocks * 512, kOwnersFileSize / 2);
}

}  // namespace
}  // namespace verbshare::wire
