// How the agent uses threads, and in what order a device's jobs run.

#include <future>
#include <semaphore>

#include "agent/devices/device_worker.h"
#include "tests/unit/agent/granting.h"

namespace verbshare::test {
namespace {

class Workers : public testing::Test {
protected:
    static void SetUpTestSuite() { must(Worker::start_supervisor()); }
};

TEST_F(Workers, RunTheirOwnJobsInOrderWhileOthersAreStuck) {
    std::promise<void> release;
    const std::shared_future<void> released = release.get_future();
    for (int stuck = 0; stuck < 5; ++stuck) {
        Worker(Worker::Kind::kBackground).post([released] { released.wait(); });
        Worker(Worker::Kind::kPrompt).post([released] { released.wait(); });
    }
    for (const Worker::Kind kind : {Worker::Kind::kPrompt, Worker::Kind::kBackground}) {
        const auto ran = std::make_shared<std::atomic<int>>();
        const Worker worker(kind);
        for (int job = 0; job < 1000; ++job) {
            worker.post([ran, job] { *ran += *ran == job ? 1 : 0; });
        }
        EXPECT_TRUE(eventually([&] { return *ran == 1000; }));
    }
    release.set_value();
}

class DeviceJobs : public Workers {
protected:
    // The first job keeps the others waiting until run_all().
    DeviceJobs() {
        jobs_.push_back(worker_.submit([this](DeviceState&) { gate_.acquire(); }));
    }

    void submit(const std::string& name, const GrantPtr& grant) {
        jobs_.push_back(worker_.submit([this, name](DeviceState&) { return ran_.append(name), 0; },
                                       [](int) {}, grant));
    }
    std::string run_all() {
        gate_.release();
        loop_->run();
        return ran_;
    }

    std::unique_ptr<EventLoop> loop_ = must(EventLoop::create());
    int reports_ = 0;
    EventLoop::Subscription check_;
    DeviceWorker worker_{*loop_,
                         "a",
                         {.reported =
                              [this](const LeaseReport&) {
                                  ++reports_;
                                  check_ = loop_->after({}, [this] {
                                      if (worker_.idle()) loop_->stop();
                                  });
                              },
                          .hung_changed = [] {}}};
    std::binary_semaphore gate_{0};
    std::vector<DeviceWorker::Queued> jobs_;
    std::string ran_;
};

TEST_F(DeviceJobs, OfTheAgentGoFirstAndThoseOfGrantsTakeTurns) {
    const auto busy = std::make_shared<Grant>();
    const auto quiet = std::make_shared<Grant>();
    for (const char* name : {"1", "2", "3"}) {
        submit(name, busy);
    }
    submit("q", quiet);
    submit("A", nullptr);
    submit("B", nullptr);
    EXPECT_EQ(run_all(), "AB1q23");
}

TEST_F(DeviceJobs, LeaveNoBacklogWhenNobodyWaitsForThem) {
    for (int retry = 0; retry < 1000; ++retry) {
        submit("x", std::make_shared<Grant>());
        jobs_.pop_back();
        worker_.request_upkeep();
    }
    submit("wanted", nullptr);
    EXPECT_EQ(run_all(), "wanted");
    EXPECT_EQ(reports_, 3);
}

}  // namespace
}  // namespace verbshare::test
