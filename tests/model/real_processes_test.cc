#include <algorithm>
#include <iostream>
#include <sstream>

#include "proto/unit.h"
#include "tests/model/scenario.h"
#include "tests/support/checks.h"
#include "tests/support/node.h"
#include "tests/support/raw_client.h"

namespace verbshare::test {
namespace {

constexpr const char* kPool = "pools: [{resourceName: mlx5, threadDomains: 6, vars: 2}]";
// A page for each of those units, and one more for each lease that there could be.
constexpr int64_t kReservedPages = 16;
// The pool has every VAR, so one that does not come back stops the next container.
constexpr int64_t kReservedVars = 2;

// The real agent on two simulated NICs, and holders that use libverbshare. Its own steps are a
// cleaner, refused threads, hangs during which a container retries, and steps of the wall clock.
class ProcessWorld : public World {
public:
    ProcessWorld() {
        const pb::Inventory inventory = node_.inventory();
        node_.agent().stop();
        for (const pb::Resource& resource : inventory.resources()) {
            for (const pb::Offer& offer : resource.offers()) {
                for (uint32_t index = 0; index < offer.units(); ++index) {
                    units_.push_back(unit_id(offer.address(), resource.kind(), index));
                }
                Counts& idle = kernels_own_[offer.address()];
                insist(eventually(
                           [&] { return (idle = node_.sim().books(offer.address()))["var"] == 0; }),
                       "the stock outlived the agent");
            }
        }
        node_.agent_faults();
        node_.start_agent();
    }

    Units units() override { return units_; }
    const Path& state_dir() override { return node_.state().root; }

    Path allocate(const Units& units) override {
        Path grant = node_.allocate(units);
        units_of_grant_[grant.filename().native().substr(0, 8)] = units;
        return grant;
    }

    Result<> prestart(const Units& units, const Units& linked, bool patient) override {
        return node_.start(units, linked, patient ? 60'000 : 20);
    }

    Result<Contexts> open(int holder, const Container& container, bool patient) override {
        const Path mounts = mounts_ / std::to_string(holder);
        must(make_directory(mounts, 0755));
        for (const auto& [units, grant] : container.allocations) {
            std::filesystem::create_symlink(grant, mounts / grant.filename());
        }
        Environment environment = node_.environment();
        environment["VERBSHARE_GRANTS"] = mounts;
        environment["VERBSHARE_TIMEOUT_MS"] = patient ? "50000" : "20";
        auto process = std::make_unique<Process>(
            Command{test_program("model-holder"), std::to_string(holder)}, environment);
        if (!process->says("holding\n")) {
            insist(process->wait() == 2, "a holder failed: ", process->output());
            return fail(EBUSY, process->output().substr(0, process->output().find('\n')));
        }

        Contexts contexts;
        std::istringstream lines(process->output());
        std::string address;
        std::array<uint32_t, 2> quota{};
        for (uint64_t mark = 0; lines >> address >> quota[0] >> quota[1] >> mark;) {
            insist(container.quota.at(address) == quota, "the lease has the wrong quota");
            contexts[address] = mark;
        }
        processes_[holder] = std::move(process);
        return contexts;
    }

    void list_owners(const std::map<std::string, Units>& containers) override {
        node_.list_owners(containers);
    }

    void end(int holder, bool killed) override {
        const std::unique_ptr<Process> process = std::move(processes_.extract(holder).mapped());
        insist(process->running(), "a holder has died: ", process->output());
        if (killed) return;
        process->close_input();
        insist(process->wait() == 0, "a holder failed: ", process->output());
    }

    bool agent_runs() override { return agent_runs_; }
    void kill_agent() override {
        node_.agent().stop();
        agent_runs_ = false;
    }
    void start_agent() override {
        node_.agent_faults().threads_to_refuse = 0;
        node_.start_agent();
        agent_runs_ = true;
    }

    void reset(const std::string& address) override {
        if (++resets_ % 2 == 0) return node_.sim().fault(address, "fatal");
        node_.sim().fault(address, "unbind");
        node_.sim().fault(address, "bind");
    }

    // The agent must get over each of these by itself, so none is an excuse.
    std::string take_own_step(Dice& dice) override {
        if (!agent_runs_) return {};
        switch (dice.below(4)) {
            case 0:
                node_.agent_faults().clock_step_seconds =
                    (static_cast<int64_t>(dice.below(200)) - 100) * 3600;
                return "step the wall clock";
            case 1:
                node_.agent_faults().threads_to_refuse = 1 + static_cast<int>(dice.below(5));
                return "refuse the next threads";
            case 2:
                return hang_with_retries(dice);
            default:
                return clean(dice);
        }
    }
    void calm_down() override {}
    bool excuses(const Container&) override { return false; }

    // The agent works in its own time, so the books need only come right.
    void check(const Holders& holders) override {
        insist(!agent_runs_ || node_.agent().running(), "the agent has died");
        holders_ = holders;
        std::string complaint;
        const bool agree = eventually([&] {
            const pb::Status status = agent_runs_ ? node_.status() : pb::Status();
            check_units(status);
            complaint.clear();
            for (const auto& [address, idle] : kernels_own_) {
                complaint += compare(address, status, holders);
            }
            if (complaint.empty()) return true;
            for (const pb::LeaseStatus& lease : status.leases()) {
                complaint += lease.ShortDebugString() + "\n";
            }
            return false;
        });
        insist(agree, complaint);
    }

    std::string agents_log() {
        const std::string log = node_.agent().output();
        return log.substr(log.size() - std::min<size_t>(log.size(), 4000));
    }

private:
    std::string hang_with_retries(Dice& dice) {
        if (holders_.empty()) return {};
        const Container& container = *dice.pick(holders_).second.container;
        // After a reset, an open would make a new lease.
        if (!holds_everywhere(container)) return {};
        const std::string& address = dice.pick(container.quota).first;
        std::vector<Fd> records;
        std::vector<int> fds;
        for (const auto& [units, grant] : container.allocations) {
            fds.push_back(
                records.emplace_back(must(open_file((grant / kGrantRecordFile).c_str(), O_RDONLY)))
                    .get());
        }
        node_.sim().fault(address, "hang");
        for (int retry = 0; retry < 30; ++retry) {
            RawClient(container.allocations[0].grant)
                .send({.grant_count = static_cast<uint32_t>(fds.size())}, fds);
        }
        node_.sim().fault(address, "unhang");
        return "retry while a device hangs: " + address;
    }

    bool holds_everywhere(const Container& container) const {
        return std::ranges::any_of(holders_, [&](const auto& entry) {
            return entry.second.container == &container &&
                   entry.second.contexts.size() == container.quota.size();
        });
    }

    // It spares a record that is held, which no later agent could know.
    std::string clean(Dice& dice) {
        const StateDir& state = node_.state();
        std::vector<Path> paths{state.lock(), state.control_socket(), state.drafts(), state.runs(),
                                state.pod_files()};
        for (const auto& [id, holder] : holders_) {
            if (holds_everywhere(*holder.container))
                paths.push_back(holder.container->allocations[0].grant / wire::kSocketFile);
        }
        const Path path = dice.pick(paths);
        remove_tree(path);
        // The agent notices this one at once.
        remove_tree(state.inventory());
        insist(eventually([&] { return exists(path) && exists(state.inventory()); }), path,
               " was not put back");
        return "a cleaner removes something: " + path.filename().native();
    }

    void check_units(const pb::Status& status) const {
        std::set<std::string> leased;
        for (const pb::LeaseStatus& lease : status.leases()) {
            // Until the hand-back, the agent cannot tell that a reset has ended a context.
            if (lease.state() == "draining" || lease.state() == "reset" ||
                std::ranges::count(lease.findings(), "awaiting-hand-back") > 0) {
                continue;
            }
            for (const std::string& grant : lease.grants()) {
                for (const std::string& unit : units_of_grant_.at(grant)) {
                    insist(!unit.starts_with(lease.device()) || leased.insert(unit).second,
                           "the agent has ", unit, " in two leases");
                }
            }
        }
    }

    // What is amiss on a device, or nothing.
    std::string compare(const std::string& address, const pb::Status& status,
                        const Holders& holders) const {
        std::set<uint64_t> held;
        int64_t held_pages = 0;
        int64_t held_vars = 0;
        for (const auto& [id, holder] : holders) {
            const auto context = holder.contexts.find(address);
            if (context == holder.contexts.end() || !held.insert(context->second).second) continue;
            const auto [tds, vars] = holder.container->quota.at(address);
            held_pages += tds + vars + 1;
            held_vars += vars;
        }

        std::string amiss;
        const auto expect = [&](const char* what, int64_t found, int64_t right) {
            if (found != right)
                amiss += Text<255>(address, ": ", found, " ", what, ", not ", right, "\n").view();
        };
        Counts books = node_.sim().books(address);
        for (const auto& [kind, count] : kernels_own_.at(address)) {
            books[kind] -= count;
        }
        expect("pages", books["uar"], agent_runs_ ? kReservedPages : held_pages);
        expect("VARs", books["var"], agent_runs_ ? kReservedVars : held_vars);
        if (!agent_runs_) return amiss;

        std::map<std::string, int64_t> leases;
        int64_t booked_pages = 0;
        for (const pb::LeaseStatus& lease : status.leases()) {
            if (lease.device() != address) continue;
            ++leases[lease.state()];
            if (lease.state() != "reset") booked_pages += lease.page_quota() + 1;
            expect("findings", lease.findings_size(), 0);
        }
        for (const pb::DeviceStatus& device : status.devices()) {
            if (device.address() != address) continue;
            booked_pages += device.stock_pages();
            expect("faults", device.has_fault(), 0);
        }
        expect("pages in the agent's books", booked_pages, kReservedPages);
        expect("open leases", leases["open"], std::ssize(held));
        expect("draining leases", leases["draining"], 0);
        const bool holds_a_dead_one = std::ranges::any_of(holders, [&](const auto& entry) {
            return entry.second.container->quota.contains(address) &&
                   !entry.second.contexts.contains(address);
        });
        if (!holds_a_dead_one) expect("reset leases", leases["reset"], 0);
        expect("contexts", books["uctx"], 1 + leases["open"] + leases["ready"]);
        return amiss;
    }

    Node node_{
        {.nics = {"--devices", "2", "--vars", std::to_string(kReservedVars)}, .config = kPool}};
    TempDir mounts_;
    Units units_;
    std::map<std::string, Counts> kernels_own_;    // by address
    std::map<std::string, Units> units_of_grant_;  // by the name that status shows
    std::map<int, std::unique_ptr<Process>> processes_;
    Holders holders_;  // as of the last check
    bool agent_runs_ = true;
    int resets_ = 0;
};

TEST(RealProcesses, KeepThePromisesThroughRandomSteps) {
    SCOPED_TRACE("VERBSHARE_TEST_SEED=" + std::to_string(seed()));
    ProcessWorld world;
    OutcomeCounts counts;
    try {
        Scenario(world, seed()).run(rounds(150, 1000), counts);
    } catch (const std::runtime_error& broken) {
        FAIL() << broken.what() << "\nThe end of the agent's log:\n" << world.agents_log();
    }
    std::cout << describe(counts);
    EXPECT_GT(counts["open a fresh lease"], 0);
}

}  // namespace
}  // namespace verbshare::test
