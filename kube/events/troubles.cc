#include "kube/events/troubles.h"

#include <algorithm>

#include "base/host/printable.h"
#include "base/utf8.h"
#include "kube/api_client.h"
#include "proto/problem.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;

constexpr auto kRestartGrace = 3s;
// The kubelet looks for new drivers once a second, and the slices come after that.
constexpr auto kDriverGrace = 10s;
constexpr auto kStartGrace = 30s;
constexpr int64_t kStuckDrainingSeconds = 300;

// port_down gives RDMAPortDown, so the reasons of a later agent need no change here.
std::string reason_of(const std::string& agent_reason) {
    if (agent_reason == "pds_exhausted") return "RDMAPDsExhausted";
    std::string reason = "RDMA";
    bool starts_word = true;
    for (const unsigned char c : agent_reason.substr(0, 100)) {
        if (isalnum(c) != 0) reason += static_cast<char>(starts_word ? toupper(c) : c);
        starts_word = isalnum(c) == 0;
    }
    return reason;
}

// `subject` tells it from the node's other troubles of that reason.
Trouble& add(Troubles& troubles, const std::string& reason, const std::string& subject,
             const std::string& message) {
    return troubles[reason + "/" + subject] = {
               .reason = reason, .message = event_message(message), .in_condition = true};
}

void add_devices(Troubles& troubles, const pb::Status& status, int64_t now) {
    for (const pb::DeviceStatus& device : status.devices()) {
        if (!device.has_fault()) continue;
        const std::string name = device.name().empty() ? "" : " (" + device.name() + ")";
        add(troubles, reason_of(device.fault().reason()), device.address(),
            device.address() + name + ": " + device.fault().message());
    }
    for (const pb::LeaseStatus& lease : status.leases()) {
        if (lease.state() != "draining" || lease.since_unix_seconds() > now - kStuckDrainingSeconds)
            continue;
        const pb::Container& owner = lease.container();
        const std::string whose =
            lease.has_container() ? " of " + owner.namespace_() + "/" + owner.pod() : "";
        add(troubles, "RDMALeaseStuckDraining", lease.device(),
            lease.device() + ": a lease" + whose +
                " was closed over 5 minutes ago, and its pages are not back; end the process that "
                "still maps its context")
            .in_condition = false;
    }
}

void add_problems(Troubles& troubles, const pb::Status& status) {
    for (const pb::Problem& problem : status.problems()) {
        // The machine has no NIC, like many that the DaemonSet lands on.
        if (problem.code() == ENXIO) continue;
        const char* reason = problem.code() == ENODEV    ? "RDMANoDriver"
                             : problem.code() == EBADMSG ? "RDMAStateSetAside"
                                                         : "RDMANodeBroken";
        add(troubles, reason, problem.cause(), sentence_of(problem));
    }
    if (status.has_memlock_hook()) {
        add(troubles, "RDMAMemlockNotRaised", "",
            "a pool's memlock is not in effect: " + sentence_of(status.memlock_hook()))
            .in_condition = false;
    }
    for (const pb::PoolStatus& pool : status.pools()) {
        for (const pb::Problem& warning : pool.warnings()) {
            add(troubles, "RDMAPoolWarning", pool.name() + "/" + warning.cause(),
                sentence_of(warning))
                .in_condition = false;
        }
    }
}

bool is_registered(const pb::Status& status, const pb::UnitStatus& units) {
    return std::ranges::count(status.registered(), units.resource()) > 0;
}

// What ails a driver with no pool to offer and no claim to end is no trouble.
void add_driver(Troubles& troubles, const pb::Status& status) {
    const auto missing = std::ranges::find_if(status.units(), [&](const pb::UnitStatus& units) {
        return units.dra() && !is_registered(status, units);
    });
    const bool stranded = !status.driver_connected() && status.has_driver_problem();
    if (missing == status.units().end() && !stranded) return;
    add(troubles, "RDMAClaimsNotOffered", "",
        status.has_driver_problem()
            ? sentence_of(status.driver_problem())
            : "no DRA driver offers pool " + missing->pool() +
                  "; set dra.enabled, and see the log of the container kube in this "
                  "node's verbshare pod")
        .grace = kDriverGrace;
}

void add_registrations(Troubles& troubles, const pb::Status& status) {
    for (const pb::UnitStatus& units : status.units()) {
        if (units.dra() || is_registered(status, units)) continue;
        add(troubles, "RDMANotRegistered", units.resource(),
            "the kubelet does not see " + units.resource() +
                (status.plugin_connected()
                     ? "; check paths.devicePlugins, and that no other plugin has that name"
                     : ", since the plugin is away; see the log of the container plugin in this "
                       "node's verbshare pod"))
            .grace = kRestartGrace;
    }
}

// One for each container and reason, however many devices it is about.
void add_notices(Troubles& troubles, const pb::Status& status) {
    std::map<std::string, std::vector<const pb::Notice*>> alike;
    for (const pb::Notice& notice : status.notices()) {
        const pb::Container& owner = notice.container();
        if (!is_object_name(owner.namespace_()) || !is_object_name(owner.pod())) continue;
        alike[reason_of(notice.reason()) + "/" + owner.namespace_() + "/" + owner.pod() + "/" +
              notice.grant()]
            .push_back(&notice);
    }
    for (const auto& [key, notices] : alike) {
        const pb::Notice& first = **std::ranges::min_element(notices, {}, [](const auto* notice) {
            return std::pair(!notice->evict(), notice->device());
        });
        const pb::Container& owner = first.container();
        // The kubelet does not tell an init container's name.
        std::string where = owner.name().empty() ? "a container" : "container " + owner.name();
        const std::string claim = owner.name().starts_with("claim:") ? owner.name().substr(6) : "";
        if (!claim.empty()) where = "claim " + claim;
        if (notices.size() > 1) where += ", on " + std::to_string(notices.size()) + " devices";
        if (first.count() > 1) where += ", " + std::to_string(first.count()) + " times";
        troubles[key] = {
            .reason = reason_of(first.reason()),
            .message = event_message(where + ": " + sentence_of(first.problem())),
            .pod = Trouble::Pod{owner.namespace_(), owner.pod(), first.granted_unix_seconds(),
                                is_object_name(claim) ? claim : ""},
            .evict = first.evict()};
    }
}

}  // namespace

Troubles troubles_of(const Result<pb::Status>& status, int64_t now_unix_seconds) {
    const std::string see_log = "; see the log of the container agent in this node's verbshare pod";
    Troubles troubles;
    if (!status) {
        // An agent that hangs has had its grace already: the timeout of the call.
        add(troubles, "RDMAAgentAway", "",
            "no new lease opens: " + std::string(status.error().cause()) + see_log)
            .grace = status.code() == ETIME ? 0s : kRestartGrace;
    } else if (!status->ready()) {
        add(troubles, "RDMAAgentStarting", "", "the agent has not tried every device" + see_log)
            .grace = kStartGrace;
    } else {
        add_devices(troubles, *status, now_unix_seconds);
        add_problems(troubles, *status);
        add_registrations(troubles, *status);
        add_driver(troubles, *status);
        add_notices(troubles, *status);
    }
    return troubles;
}

std::string event_message(const std::string& text) {
    std::string message = printable(text);
    if (message.size() <= kMaxEventMessageSize) return message;
    std::string_view rest = message;
    // A character has four bytes at most.
    while (message.size() - rest.size() + 4 + 3 <= kMaxEventMessageSize) {
        take_character(rest);
    }
    return message.substr(0, message.size() - rest.size()) + "...";
}

}  // namespace verbshare::kube
