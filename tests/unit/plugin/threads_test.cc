#include "plugin/threads.h"

#include <gtest/gtest.h>

#include "base/host/token_bucket.h"
#include "tests/support/checks.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;
using test::must;

TEST(OnLoop, RunsAfterWhatWasPostedAndReturnsItsResult) {
    const auto loop = must(EventLoop::create());
    int posted = 0;
    const std::jthread other([&] {
        loop->post([&] { posted = 7; });
        EXPECT_EQ(on_loop(*loop, [&] { return posted; }), 7);
        loop->post([&] { loop->stop(); });
    });
    loop->run();
}

TEST(Repeater, WakesThatComeDuringARunMakeOneMore) {
    static auto* const repeater = new Repeater;  // its thread never ends
    static std::atomic<int> runs;
    must(repeater->start([](bool woken) {
        EXPECT_EQ(woken, runs == 1);
        for (int wake = 0; runs == 0 && wake < 100; ++wake) {
            repeater->wake();
        }
        return ++runs == 2 ? 1ms : 24h;
    }));
    EXPECT_TRUE(test::eventually([] { return runs == 3; }));
}

TEST(TokenBucket, SleepsOnceItsBurstIsSpent) {
    TokenBucket rate(200, 4);
    const auto began = Clock::now();
    for (int turn = 0; turn < 14; ++turn) {
        rate.sleep_and_spend();
    }
    EXPECT_GE(Clock::now() - began, 50ms);
}

}  // namespace
}  // namespace verbshare::plugin
