#pragma once

#include <set>
#include <string>
#include <string_view>

#include "ctl/report.pb.h"
#include "proto/control.pb.h"

// The agent's status, cut into the reports that the commands print.
namespace verbshare::ctl {

report::Status status_report(const pb::Status& status);
report::Devices devices_report(const pb::Status& status);
// `device` is an address or a name, or empty for every device that is in a pool.
report::Pause pause_report(const pb::Status& status, std::string_view device);

report::Lease lease_report(const pb::LeaseStatus& lease);
// namespace/pod/container, or the lease's ID while its owner is not known.
std::string owner_of(const report::Lease& lease);

// The resources of the DRA driver, or of the device plugin, that pods cannot get.
std::set<std::string> not_offered(const report::Status& status, bool dra);
inline constexpr const char* kNoDriver = "no DRA driver offers the pools with api: dra";
inline constexpr const char* kNoDriverFix =
    "set the chart's dra.enabled, and see the log of the container kube";

// With every field, whether or not it has its default value.
std::string to_json(const google::protobuf::Message& report);

}  // namespace verbshare::ctl
