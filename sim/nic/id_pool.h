#pragma once

#include <cstdint>
#include <optional>
#include <set>

namespace verbshare::sim {

// Hands out the lowest free number, as the kernel does with handles and VARs.
class IdPool {
public:
    IdPool(uint32_t first, uint32_t capacity) : first_(first), capacity_(capacity) {}

    std::optional<uint32_t> take() {
        if (!returned_.empty()) return returned_.extract(returned_.begin()).value();
        if (reach_ == capacity_) return std::nullopt;
        return first_ + reach_++;
    }
    void give_back(uint32_t id) { returned_.insert(id); }

    uint32_t used() const { return reach_ - returned_.size(); }
    uint32_t capacity() const { return capacity_; }

private:
    uint32_t first_;
    uint32_t capacity_;
    uint32_t reach_ = 0;
    std::set<uint32_t> returned_;
};

}  // namespace verbshare::sim
