#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "kube/api.pb.h"
#include "proto/state.pb.h"

// What a node offers to claims, as plain functions of the inventory.
namespace verbshare::kube {

inline constexpr const char* kDriverName = "verbshare";

// Such as nic-0000-3b-00-0.
std::string device_name(std::string_view address);
// Of a NIC's ResourceSlice, and of the DRA pool that holds that NIC alone.
std::string slice_name(const std::string& node, std::string_view address);

// By name.
using Slices = std::map<std::string, k8s::ResourceSlice>;

// One for each NIC that has a healthy unit, with no owner or generation yet. Kubernetes 1.34's
// scheduler miscounts if a slice has several devices that can be shared.
Slices slices_of(const pb::Inventory& inventory, const std::string& node);

// Reads a quantity, such as 8, 1k or 1Ki. Unset unless it is a whole number of units that one
// device can have.
std::optional<uint32_t> parse_quantity(const std::string& text);

// Fails unless a runtime of that version, such as containerd://2.1.4, has CDI on by default. One
// that lacks it would start a claim's containers without their grants, and tell nobody.
Result<> check_cdi(const std::string& runtime);

}  // namespace verbshare::kube
