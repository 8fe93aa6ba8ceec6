#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "kube/dra/needs.h"
#include "proto/grant_writer.h"

namespace verbshare::kube {

// The grants and the CDI specs of claims. The grants' records are all that the driver stores, so it
// can be killed at any step, and two can run side by side in an upgrade. Any thread may use it.
class ClaimGrants {
public:
    struct Provided {
        std::string grant;
        std::vector<std::string> cdi_devices;
    };

    ClaimGrants(StateDir state, Path cdi_dir);

    // Gives each need a grant, which is the one that it has already if there is one, and writes the
    // claim's spec. The answer is in the order of `needs`. EAGAIN if too few units are free now.
    Result<std::vector<Provided>> provide(const k8s::ResourceClaim& claim,
                                          const std::vector<Need>& needs,
                                          const std::string& pod_files,
                                          const std::function<bool()>& has_left);
    // The agent then drains the lease, once its last holder has gone.
    Result<> end(const std::string& uid);
    // Those that have a grant, by UID.
    Result<std::map<std::string, pb::ClaimRequest>> claims();

private:
    struct Grant {
        pb::GrantRecord record;
        std::vector<Unit> units;
        bool over = false;

        bool is_claimed() const { return record.has_claim() && !over; }
    };
    struct Turn {
        std::unique_lock<std::mutex> of_threads;
        Fd of_processes;
    };

    // Also brings grants_ up to date.
    Result<Turn> take_turn();
    std::string find(const std::string& uid, const Need& need) const;
    Result<std::string> create(const k8s::ResourceClaim& claim, const Need& need,
                               const std::string& pod_files);
    Result<std::vector<Unit>> choose_units(const Need& need) const;
    Result<> end_all_but(const std::string& uid, const std::vector<std::string>& kept);

    const StateDir state_;
    const Path cdi_dir_;
    GrantWriter writer_;
    std::mutex mutex_;
    std::map<std::string, Grant> grants_;  // by name; the plugin's too
};

}  // namespace verbshare::kube
