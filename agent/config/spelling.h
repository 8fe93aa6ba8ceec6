#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "agent/config/config.h"
#include "base/result.h"

// Single values as people type them. Each parser returns the one form that the rest of the program
// compares, or an error that says what to write.
namespace verbshare::config {

Result<bool> parse_flag(std::string_view text);
// nullopt for auto.
Result<std::optional<uint32_t>> parse_unit_count(std::string_view text);
Result<uint32_t> parse_bundle_size(std::string_view text, uint32_t least);
// Bytes, as Kubernetes writes them (256Mi, 4G), or unlimited.
Result<uint64_t> parse_memlock(std::string_view text);
std::string format_memlock(uint64_t bytes);
// The position of `text` in `choices`, in any case.
Result<size_t> parse_choice(std::string_view text, std::span<const std::string_view> choices);

Result<std::string> parse_pci_id(std::string_view text);
Result<std::string> parse_pci_address(std::string_view text);
Result<std::string> parse_driver(std::string_view text);
Result<std::string> parse_interface(std::string_view text);
Result<std::string> parse_link_type(std::string_view text);
Result<std::string> parse_function_type(std::string_view text);
Result<PfName> parse_pf_name(std::string_view text);

// Only what Kubernetes accepts in the name of an extended resource.
Result<std::string> parse_resource_prefix(std::string_view text);
Result<std::string> parse_pool_name(std::string_view text, pb::Placement placement);
Result<std::string> parse_bundle_name(std::string_view text);

Result<std::string> parse_variable_name(std::string_view text);
Result<std::string> parse_text(std::string_view text);
Result<std::string> parse_host_path(std::string_view text);
Result<std::string> parse_container_path(std::string_view text);

std::string lower_case(std::string_view text);
// "a, b or c".
std::string one_of(std::span<const std::string_view> words);
// A user's text, quoted, escaped and cut short, for a message.
std::string shown(std::string_view text);

}  // namespace verbshare::config
