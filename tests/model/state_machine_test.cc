#include <iostream>

#include "tests/model/scenario.h"
#include "tests/model/state_machine_world.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

// Each run starts afresh, so the seed that a failure prints repeats it within a thousand steps.
TEST(StateMachine, KeepsThePromisesThroughRandomSteps) {
    OutcomeCounts counts;
    for (int run = 0; run < rounds(9, 100); ++run) {
        const unsigned own_seed = seed() + run;
        SCOPED_TRACE("VERBSHARE_TEST_SEED=" + std::to_string(own_seed));
        StateMachineWorld world(own_seed);
        try {
            Scenario(world, own_seed).run(1000, counts);
        } catch (const std::runtime_error& broken) {
            FAIL() << broken.what();
        }
    }
    std::cout << describe(counts);
    EXPECT_GT(counts["open a fresh lease"], 100) << "the steps hardly reach the lease book";
}

TEST(StateMachine, TakesTheSameStepsForTheSameSeed) {
    std::array<OutcomeCounts, 2> counts;
    for (OutcomeCounts& of_run : counts) {
        StateMachineWorld world(seed());
        Scenario(world, seed()).run(1000, of_run);
    }
    EXPECT_EQ(counts[0], counts[1]);
}

}  // namespace
}  // namespace verbshare::test
