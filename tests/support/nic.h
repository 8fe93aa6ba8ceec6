#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/host/files.h"

namespace verbshare::test {

using Counts = std::map<std::string, int64_t>;

// The first number of each `name number ...` line.
Counts parse_counts(const std::string& text);
// The same without `refused`, which only grows, so that books can be compared with a baseline.
Counts parse_books(const std::string& text);

// An mlx5 device that this process sees: under verbshare-sim, in mlx5-vm, or a card.
class Nic {
public:
    // The first by name, if there is one.
    static std::optional<Nic> first();
    explicit Nic(const std::string& name);

    // The name and node that it has now. Both throw while it is unbound.
    std::string name() const;
    Path node() const;
    std::string address() const { return directory_.filename(); }
    bool bound() const;

    // Whether it is one of the rigs. A card has no books, counts or faults: skip what needs them.
    bool emulated() const;
    // Live firmware objects by kind: uctx, uar, pd, transport_domain, umem, mkey, cq, qp,
    // privileged_uctx. VARs are not firmware objects: see free_vars(). The real driver makes a few
    // objects of its own at the first MR or QP, so make one before taking a baseline.
    Counts books() const;
    // Firmware commands so far: total, ALLOC_UAR, ...
    Counts commands() const;
    // Counted by taking them all for a moment.
    size_t free_vars() const;
    // port-down, port-up, fatal, unbind or bind. The real driver notices the first three later, so
    // wait for the effect. After a second fatal within a minute it needs unbind and bind.
    void fault(const std::string& fault) const;

private:
    Path directory_;  // of the bus device, which outlasts the name
};

// A process outside verbshare, played by this one: it takes every free page and VAR of a NIC, and
// holds them for its life.
class Neighbour {
public:
    explicit Neighbour(const Nic& nic);

    // Takes whatever has come free since.
    void drain();
    size_t pages() const { return pages_; }
    size_t vars() const { return vars_; }

private:
    Fd context_;
    size_t pages_ = 0;
    size_t vars_ = 0;
};

}  // namespace verbshare::test
