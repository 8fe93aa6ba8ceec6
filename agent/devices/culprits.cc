#include "agent/devices/culprits.h"

#include <algorithm>

namespace verbshare {
namespace {

std::string container_of(const Lease& lease) {
    const std::string name = owner_name(lease.request.grants);
    return !name.empty() ? name
                         : "the container of grant " + short_name(*lease.request.grants.front());
}

uint32_t excess(const Lease& lease) {
    const Amount beyond = lease.audit.used.beyond(lease.quota);
    return beyond.pages + beyond.vars;
}

// In order of how sure the agent is. Empty if no container can have the pages.
std::string blame_for_pages(const std::vector<Lease>& leases) {
    const auto worst = std::ranges::max_element(leases, {}, excess);
    if (worst != leases.end() && excess(*worst) > 0) {
        const auto others = std::ranges::count_if(leases, excess) - 1;
        return "delete the pod of " + container_of(*worst) + ", which is over its quota" +
               (others > 0 ? ", as are " + std::to_string(others) + " more" : "");
    }
    const auto first = [&](const auto& is_suspect) {
        const auto found = std::ranges::find_if(leases, is_suspect);
        return found != leases.end() ? container_of(*found) : "";
    };
    const auto found = [](std::string_view finding) {
        return [finding](const Lease& lease) { return lease.has_finding(finding); };
    };
    const auto lingers = [](const Lease& lease) { return lease.owed != Amount{}; };
    if (const std::string name = first(lingers); !name.empty())
        return "end the process of " + name + " that still maps the pages of its last lease";
    for (const std::string_view finding : {kPageDestroyed, kVarDestroyed}) {
        if (const std::string name = first(found(finding)); !name.empty())
            return "delete the pod of " + name + ", which has given up or hidden reserved pages";
    }
    if (const std::string name = first(found(kAwaitingHandBack)); !name.empty())
        return "look at " + name + ", whose lease the agent cannot count until it is handed back";
    return "";
}

// The agent cannot count the PDs of the node's own processes, nor tell what a DEVX object is.
std::string blame_for_objects(const LeaseReport& report) {
    const std::string unless = ", unless a process of the node's has more (rdma resource show pd)";
    if (const Lease* hoarder = pd_hoarder(report)) {
        return "delete the pod of " + container_of(*hoarder) + ", which holds " +
               describe_count(hoarder->audit.objects.pds) + unless;
    }
    const auto devx_objects = [](const Lease& lease) { return lease.audit.objects.devx_objects; };
    const auto most = std::ranges::max_element(report.leases, {}, devx_objects);
    if (most == report.leases.end() || devx_objects(*most) < ObjectCounts::kMany) return "";
    return "look at " + container_of(*most) + ", which has made " +
           describe_count(devx_objects(*most)) + " objects with DEVX" + unless;
}

}  // namespace

std::string describe_count(uint32_t objects) {
    return std::to_string(objects) + (objects == uverbs::kMaxListedHandles ? " or more" : "");
}

const Lease* pd_hoarder(const LeaseReport& report) {
    if (report.shortage != Shortage::kPds) return nullptr;
    const auto worst = std::ranges::max_element(
        report.leases, {}, [](const Lease& lease) { return lease.audit.objects.pds; });
    return worst != report.leases.end() && worst->audit.objects.has_many_pds() ? &*worst : nullptr;
}

Error with_culprits(const Error& error, const LeaseReport& report) {
    const std::string fix =
        report.shortage ? blame_for_objects(report) : blame_for_pages(report.leases);
    if (!fix.empty()) return error.with_fix(fix);
    if (!error.fix().empty()) return error;
    return error.with_fix("stop the process that opened the NIC itself (rdma resource show ctx)",
                          report.shortage ? "" : ", or shrink the pool");
}

}  // namespace verbshare
