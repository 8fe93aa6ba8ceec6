#pragma once

#include "agent/reports/accounts.h"

// What the agent logs. Each line is a change, so an idle agent is quiet.
namespace verbshare {

void log_lease_changes(const std::string& address, const LeaseReport& before,
                       const LeaseReport& now);
void log_fault_change(const Device& device, const pb::Fault& now);
// Devices whose number of units has changed, with any reason why it is less than was asked.
void log_offer_changes(const pb::Inventory& before, const std::vector<Account>& accounts);
void log_refusal(const GrantPtr& grant, const Error& error);

}  // namespace verbshare
