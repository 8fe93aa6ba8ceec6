#pragma once

#include <map>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/host/files.h"
#include "proto/unit.h"

namespace verbshare::test {

using Units = std::vector<std::string>;  // device IDs

// A tenant, as the kubelet knows it.
struct Container {
    struct Allocation {
        Units units;
        Path grant;
    };

    int id = 0;
    std::vector<Allocation> allocations;                   // one for each resource
    std::set<std::string> units;                           // of them all
    std::map<std::string, std::array<uint32_t, 2>> quota;  // by address, then by kind
};

// For each address, a number that names one context of that device and no other.
using Contexts = std::map<std::string, uint64_t>;

// A process that has its container's lease open.
struct Holder {
    const Container* container;
    Contexts contexts;  // less those that a reset has ended
};
using Holders = std::map<int, Holder>;

class Dice {
public:
    explicit Dice(unsigned seed) : engine_(seed) {}

    size_t below(size_t bound) { return engine_() % bound; }
    bool percent(size_t chance) { return below(100) < chance; }
    // `items` is not empty.
    template <typename Items>
    auto& pick(Items& items) {
        return *std::next(items.begin(), below(items.size()));
    }

private:
    std::mt19937 engine_;
};

// Ends the run, unless the promise `holds`.
template <typename... Parts>
void insist(bool holds, const Parts&... complaint) {
    if (!holds) throw std::runtime_error(Text<4095>(complaint...).c_str());
}

// A node with an agent and devices, on which a Scenario plays the kubelet and the containers.
class World {
public:
    virtual ~World() = default;

    // All that the agent advertises.
    virtual Units units() = 0;
    // What each bundle among them stands for.
    virtual pb::Bundle bundle() { return {}; }
    virtual const Path& state_dir() = 0;

    virtual Path allocate(const Units& units) = 0;
    // With `patient`, these wait for as long as a real caller would.
    virtual Result<> prestart(const Units& units, const Units& linked, bool patient) = 0;
    virtual Result<Contexts> open(int holder, const Container& container, bool patient) = 0;
    virtual void list_owners(const std::map<std::string, Units>& containers) = 0;
    virtual void end(int holder, bool killed) = 0;

    virtual bool agent_runs() = 0;
    // It may decline.
    virtual void kill_agent() = 0;
    virtual void start_agent() = 0;
    virtual void reset(const std::string& address) = 0;

    // Takes a step that only this world has, and describes it.
    virtual std::string take_own_step(Dice& dice) = 0;
    // Undoes whatever those steps left behind.
    virtual void calm_down() = 0;
    // Whether what they left behind is a fair reason to refuse the container.
    virtual bool excuses(const Container& container) = 0;

    // Compares the devices with the agent's books and with the holders, by insist().
    virtual void check(const Holders& holders) = 0;
};

}  // namespace verbshare::test
