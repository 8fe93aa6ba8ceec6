#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

namespace verbshare::library {

// Owns a shared, writable mapping.
class Mapping {
public:
    Mapping() = default;
    Mapping(const Mapping&) = delete;
    ~Mapping() {
        if (start_ != nullptr) munmap(start_, length_);
    }

    // Sets errno if it fails.
    bool map(int fd, size_t length, off_t offset) {
        void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
        if (start == MAP_FAILED) return false;
        start_ = static_cast<std::byte*>(start);
        length_ = length;
        return true;
    }

    std::byte* start() const { return start_; }
    size_t length() const { return length_; }

private:
    std::byte* start_ = nullptr;
    size_t length_ = 0;
};

}  // namespace verbshare::library
