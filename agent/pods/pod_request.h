#pragma once

#include "agent/grants/holds.h"
#include "agent/leases/lease.h"
#include "agent/pods/janitor.h"
#include "agent/pods/lease_budget.h"
#include "wire/protocol.h"

namespace verbshare {

// A well-formed request whose grants have been checked.
struct PodRequest {
    wire::RequestKind kind;
    std::chrono::milliseconds timeout;
    std::vector<Credential> credentials;
    // Of a hand-back, unchecked: a uverbs fd and a table for each device.
    std::vector<std::pair<int, int>> devices;
    // Keeps all those fds open.
    std::shared_ptr<Parcel> parcel;
    std::shared_ptr<LeaseBudget> budget;

    std::vector<GrantPtr> grants() const {
        std::vector<GrantPtr> all;
        all.reserve(credentials.size());
        for (const Credential& credential : credentials) {
            all.push_back(credential.grant);
        }
        return all;
    }
};

// In order of address. Empty where the request has nothing to hand out.
using Answer = std::function<void(Result<std::vector<Handout>>)>;

// Work in progress. Dropping it cancels the answer, which never comes before the Ticket is
// returned.
using Ticket = std::shared_ptr<void>;

}  // namespace verbshare
