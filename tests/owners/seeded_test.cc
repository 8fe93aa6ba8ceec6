// Deaths at every step of a process's life, and random lives that must look the same on the bare
// device and on a lease.
#include <random>
#include <set>

#include "tests/owners/verbs_process.h"

namespace verbshare::test {
namespace {

// Two siblings make, use and destroy objects all the time, so they take each handle that is freed.
class Kills : public OwnersTest {
protected:
    void start_siblings() {
        for (int count = 0; count < 2; ++count) {
            VerbsProcess& process = siblings_.emplace_back(start());
            process.does("make", kContext, "context");
            process.does("make", kPd, "pd", kContext);
            process.does("make", kMr, "mr", kPd);
            process.does("make", kQueue, "queue", kPd);
        }
        before_ = contents();
        pages_ = nic->books()["uar"];
    }

    // `die` leaves some process dead. Whoever sweeps it, only the siblings' objects may be left.
    template <typename Die>
    void survive(Die die) {
        for (VerbsProcess& sibling : siblings_) {
            sibling.does("start-churn", kContext);
        }
        die();
        const uint32_t way = random_() % 32;
        // In the VM, an agent that starts beside the siblings takes half a minute.
        if (way == 0 && !on_real_driver()) node->start_agent();
        if (way % 2 == 1) siblings_[0].does("end", siblings_[0].make("context"));
        ASSERT_TRUE(eventually([&] { return is_swept(); }));
        for (VerbsProcess& sibling : siblings_) {
            sibling.does("stop-churn");
            sibling.does("write", kQueue, kMr, sibling.does("address-and-key", kMr));
        }
        ASSERT_TRUE(comes_to_hold(before_));
        ASSERT_TRUE(eventually([&] { return nic->books()["uar"] == pages_; }));
    }

    void TearDown() override {
        siblings_.clear();
        OwnersTest::TearDown();
    }

    std::mt19937 random_{seed()};

private:
    enum { kContext, kPd, kMr, kQueue };

    std::vector<VerbsProcess> siblings_;
    Counts before_;
    int64_t pages_ = 0;
};

TEST_F(Kills, AtEveryStepLeaveOnlyTheSiblingsObjects) {
    // The last step is a sweep, so sweepers die too.
    const std::vector<std::string> life{
        "make 1 pd 0",   "make 2 cq 0",     "make 3 mr 1",   "make 4 qp 1 2",
        "make 5 umem 0", "make 6 mkey 1 5", "end 1",         "end 6",
        "end 5",         "end 4",           "end 3",         "end 2",
        "make 2 cq 0",   "make 3 mr 1",     "make 4 qp 1 2", "end 0"};
    start_siblings();
    int step = 0;
    for (bool died = true; died && !HasFailure();) {
        SCOPED_TRACE("step " + std::to_string(++step));
        survive([&] {
            VerbsProcess victim = start();
            victim.does("make 0 context");
            victim.does("interrupt", step, SIGKILL);
            died =
                std::ranges::any_of(life, [&](auto& call) { return victim.ask(call) == "ended"; });
        });
    }
    EXPECT_GT(step, 2 * std::ssize(life) - 2);
}

TEST_F(Kills, AtRandomMomentsLeaveOnlyTheSiblingsObjects) {
    start_siblings();
    for (int round = 0; round < rounds(on_real_driver() ? 3 : 10, 1000) && !HasFailure(); ++round) {
        survive([&] {
            std::array victims{start(), start()};
            for (VerbsProcess& victim : victims) {
                victim.does("start-churn", victim.make("context"));
            }
            usleep(random_() % 30'000);  // chooses the moment, and waits for nothing
        });
    }
}

// One step of a random history, with what came of it on the bare device.
struct Step {
    size_t process;
    std::string command;  // or "start", "fork" or "kill"
    std::string answer;
    Counts books;
};

class Processes {
public:
    Processes(VerbsStarter& starter, const Nic& nic)
        : starter_(starter), nic_(nic), baseline_(nic.books()) {}

    std::string take(const Step& step) {
        if (step.command == "start") {
            all_.push_back(starter_.start());
        } else if (step.command == "fork") {
            all_.push_back(all_[step.process].fork());
        } else if (step.command == "kill" || step.command == "exit") {
            if (step.command == "exit") all_[step.process].ask("exit");
            all_[step.process].kill();
        } else {
            return all_[step.process].ask(step.command).substr(0, step.command == "exec" ? 2 : 99);
        }
        return "ok";
    }

    // What the processes have made. A bare context also has a uid, pages and a transport domain.
    Counts books() const {
        Counts books = nic_.books();
        for (auto& [kind, count] : books) {
            count -= baseline_.at(kind);
        }
        for (const char* kind : {"uctx", "privileged_uctx", "uar", "transport_domain"}) {
            books.erase(kind);
        }
        return books;
    }

private:
    VerbsStarter& starter_;
    const Nic& nic_;
    Counts baseline_;
    std::vector<VerbsProcess> all_;
};

// Chooses steps that a correct program could take: none uses what has been destroyed or closed.
class Chooser {
public:
    explicit Chooser(unsigned seed) : random_(seed) {}

    Step choose() {
        const uint32_t action = random_() % 100;
        if (known_.empty() || (action < 5 && known_.size() < kMostProcesses)) return {0, "start"};
        const auto& [process, known] = *std::next(known_.begin(), random_() % known_.size());
        if (action < 12 && known_.size() < kMostProcesses) return {process, "fork"};
        if (action < 17)
            return {process, std::array{"kill", "kill", "exit", "exec"}[random_() % 4]};
        if (action < 37 && !known.empty()) {
            return {process, sentence("end", *std::next(known.begin(), random_() % known.size()))};
        }
        return {process, choose_make(process, known)};
    }

    void learn(const Step& step) {
        if (step.answer != "ok") return;
        std::istringstream words(step.command);
        std::string verb;
        size_t id = 0;
        words >> verb >> id;
        if (verb == "start") known_[processes_++] = {};
        if (verb == "fork") known_[processes_++] = known_[step.process];
        if (verb == "exec") known_[step.process] = {};
        if (verb == "kill" || verb == "exit") known_.erase(step.process);
        if (verb == "make") known_[step.process].insert(id);
        if (verb == "end" && objects_[id].kind == "context") {
            std::erase_if(known_[step.process],
                          [&](size_t own) { return objects_[own].context == id; });
        } else if (verb == "end") {
            std::ranges::for_each(known_, [&](auto& process) { process.second.erase(id); });
        }
    }

private:
    static constexpr size_t kMostProcesses = 5;

    struct Made {
        std::string kind;
        size_t context;
        size_t process;
    };

    std::optional<size_t> pick(const std::set<size_t>& known, const std::string& kind,
                               std::optional<size_t> context) {
        std::vector<size_t> fitting;
        std::ranges::copy_if(known, std::back_inserter(fitting), [&](size_t id) {
            return objects_[id].kind == kind && (!context || objects_[id].context == *context);
        });
        return fitting.empty() ? std::nullopt : std::optional(fitting[random_() % fitting.size()]);
    }

    // If the context lacks what the chosen kind needs, it makes that instead.
    std::string choose_make(size_t process, const std::set<size_t>& known) {
        static const std::vector<std::vector<std::string>> recipes{
            {"context"},   {"pd", "context"},  {"cq", "context"},  {"umem", "context"},
            {"mr", "pd"},  {"qp", "pd", "cq"}, {"qp", "pd", "cq"}, {"mkey", "pd", "umem"},
            {"srq", "pd"}, {"ah", "pd"},
        };
        const size_t id = objects_.size();
        const std::optional<size_t> context = pick(known, "context", std::nullopt);
        // Few contexts, so that each comes to have queues.
        const bool opens = !context || random_() % 20 == 0;
        auto recipe = recipes[opens ? 0 : 1 + random_() % (recipes.size() - 1)];
        // On an inherited context a QP needs a free page, as a TD does.
        if (recipe[0] == "qp" && objects_[*context].process != process) recipe = {"context"};
        std::string kind = recipe[0];
        std::string parents;
        for (const std::string& needed : std::span(recipe).subspan(1)) {
            const auto parent = pick(known, needed, context);
            if (parent) {
                parents += sentence(*parent);
                continue;
            }
            parents = sentence(*context);
            kind = needed;
            break;
        }
        objects_.push_back({kind, kind == "context" ? id : *context, process});
        return sentence("make", id, kind, parents);
    }

    std::mt19937 random_;
    std::vector<Made> objects_;
    std::map<size_t, std::set<size_t>> known_;  // by each live process
    size_t processes_ = 0;
};

using Differential = OwnersTest;

TEST_F(Differential, RandomHistoriesGiveTheSameResultsAndBooksBareAndOnALease) {
    // Otherwise a QP that is left at ibv_close_device keeps its page mapped, and so its whole
    // context until the process ends. A lease does better.
    VerbsStarter bare_starter(Environment{{"MLX5_SHUT_UP_BF", "1"}});
    std::map<std::string, int> answers;
    int64_t most_qps = 0;
    for (int round = 0; round < rounds(on_real_driver() ? 1 : 3, 30); ++round) {
        std::vector<Step> history;
        Chooser chooser(seed() + round);
        for (Processes bare(bare_starter, *nic); history.size() < 150;) {
            Step& step = history.emplace_back(chooser.choose());
            step.answer = bare.take(step);
            step.books = bare.books();
            chooser.learn(step);
            ++answers[step.answer];
            most_qps = std::max(most_qps, step.books["qp"]);
        }
        std::string taken;
        {
            Processes leased(*starter, *nic);
            for (const Step& step : history) {
                taken += sentence("\nprocess", step.process, step.command);
                ASSERT_EQ(leased.take(step), step.answer) << taken;
                // Only what a process leaves by ending may take a moment.
                if (step.command == "kill" || step.command == "exit" || step.command == "exec") {
                    eventually([&] { return is_swept() && leased.books() == step.books; });
                }
                ASSERT_EQ(leased.books(), step.books) << taken;
            }
        }
        ASSERT_TRUE(eventually([&] { return is_swept(); }));
    }
    EXPECT_GT(most_qps, 0);
    EXPECT_GT(answers["EBUSY"], 0) << "no history destroyed an object that was in use";
}

}  // namespace
}  // namespace verbshare::test
