#pragma once

#include "tests/model/bare_agent.h"
#include "tests/model/seeded_system.h"
#include "tests/model/world.h"
#include "tests/support/played_plugin.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {

// The agent's state machine on two fake NICs, whose shapes the seed chooses. Grants are real files
// and holds real locks. Its own steps are a neighbour, failing commands, a SIGKILL in the middle of
// a call, mappings that outlive a holder, late hand-backs, pauses, drains that are interrupted, a
// cleaner, restarts of the plugin and the passing of time.
class StateMachineWorld : public World {
public:
    explicit StateMachineWorld(unsigned seed);

    Units units() override;
    pb::Bundle bundle() override;
    const Path& state_dir() override { return state_.root; }
    Path allocate(const Units& units) override;
    Result<> prestart(const Units& units, const Units& linked, bool patient) override;
    Result<Contexts> open(int holder, const Container& container, bool patient) override;
    void list_owners(const std::map<std::string, Units>& containers) override;
    void end(int holder, bool killed) override;
    bool agent_runs() override { return agent_ != nullptr; }
    void kill_agent() override;
    void start_agent() override;
    void reset(const std::string& address) override;
    std::string take_own_step(Dice& dice) override;
    void calm_down() override;
    bool excuses(const Container& container) override;
    void check(const Holders& holders) override;

private:
    struct Process {
        const Container* container;
        Holding holding;
        std::map<std::string, wire::Table> tables;
        std::vector<std::shared_ptr<void>> mappings;
        bool known = true;  // to the agent that runs now
    };
    struct Leftover {
        std::string address;
        uint32_t pages;
        std::shared_ptr<void> mappings;
    };
    // What is wrong with a device just now.
    struct Trouble {
        bool thief = false;
        bool failures = false;
        int calls_until_kill = 0;  // 0 for never
    };

    int refuse(const std::string& address, std::string_view call);
    Result<> ask(const std::function<Result<>()>& call, bool patient = false);
    void tell(const std::function<void()>& call);
    void upkeep();
    std::string hand_back();
    std::string clean(Dice& dice);
    bool holds_a_lost_record() const;
    std::string disturb(const std::string& address, Dice& dice);
    void calm_down(const std::string& address);
    bool is_calm(const std::string& address);
    void check_holder(const Process& process, const std::string& address);
    void check_books(const std::string& address);
    void check_pages(const std::string& address);

    Dice luck_;
    TempDir directory_;  // first, so that two tests with one seed get different ones
    SeededSystem outside_;
    StateDir state_{directory_.path()};
    PlayedPlugin plugin_{state_};
    bool lost_starts_ = false;  // so a restarted plugin would know less
    std::map<std::string, Trouble> troubles_;
    FakeDevices devices_;
    std::unique_ptr<BareAgent> agent_;
    std::map<int, Process> processes_;
    std::vector<Leftover> leftovers_;
    bool just_settled_ = false;
};

}  // namespace verbshare::test
