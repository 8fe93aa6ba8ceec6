#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/nic.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {

// The text of a topology file, as docs/simulator.md describes it.
struct Topology {
    std::string yaml;
};

// A `verbshare-sim serve` of the test's own. Only processes that are started with environment()
// see its NICs. A `device` is a bus address, or the name that the device has or last had.
class Simulator {
public:
    // Waits until the devices are up.
    explicit Simulator(const std::vector<std::string>& options = {});
    explicit Simulator(const Topology& topology, const std::vector<std::string>& options = {});
    // Keeps Simulator({"--devices", "2"}) from being read as a pair of iterators.
    explicit Simulator(std::initializer_list<std::string> options)
        : Simulator(std::vector<std::string>(options)) {}

    // LD_PRELOAD, SYSFS_PATH and VERBSHARE_SIM_DIR.
    Environment environment() const;
    Path directory() const { return directory_ / "sim"; }
    Path sysfs() const { return directory() / "sys"; }
    Process& daemon() { return *daemon_; }

    // `verbshare-sim fault`: port-down, port-up, fatal, unbind, bind, hang or unhang. `options` are
    // such as {"--name", "mlx5_7", "--uverbs", "7"} for bind. It has taken effect on return.
    void fault(const std::string& device, const std::string& fault,
               const std::vector<std::string>& options = {}) const;
    // Fails the `nth` call of that kind from now (1 is the next), once, with `error`. The kinds are
    // those of calls(), or "any".
    void fail(const std::string& device, const std::string& kind, int nth, int error) const;
    // Forgets a failure that has not happened yet. Returns whether there was one.
    bool cancel_failure(const std::string& device) const;

    // Live firmware objects by kind: uctx, uar, pd, umem, mkey, cq, qp, ..., and also var.
    Counts books(const std::string& device) const;
    // Firmware commands so far: total, ALLOC_UAR, ...
    Counts commands(const std::string& device) const;
    // System calls on the device so far: total, open, mmap, get-context, alloc-uar, reg-mr, ...
    // Also `stalled`, the number that a hang is holding up now.
    Counts calls(const std::string& device) const;

private:
    void serve(const std::vector<std::string>& options);
    std::string control(const std::vector<std::string>& words) const;

    TempDir directory_;
    std::unique_ptr<Process> daemon_;
};

}  // namespace verbshare::test
