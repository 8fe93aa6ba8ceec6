#pragma once

#include "agent/leases/contents.h"

// The agent's side of wire/page_changes.h. The file is the pod's to write, so what it says reaches
// only the pod's own context.
namespace verbshare {

// Gives one of the lease's pages the type that its holder wants. If the device does not give the
// freed page back, the stock gives up to `spare` in its place.
Result<> change_page(Contents& contents, int owners_file, uint32_t index, Stock* stock,
                     uint32_t spare);

// Brings a table's pages up to date with an earlier agent's changes.
Result<> read_page_changes(int owners_file, std::span<wire::Page> pages);

// For a holder that trusts the table. It fails if that is too late.
Result<> forbid_page_changes(int owners_file);

}  // namespace verbshare
