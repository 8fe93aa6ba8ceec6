#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "base/fd.h"
#include "base/result.h"

// The table says what the agent made in a lease's context on one device. It is a sealed memfd, so
// nobody can change it: a TableHeader, then the BlueFlame pages, then the VARs. The layout is
// released. The header may grow at its end, and `header_size` says where the entries start.
namespace verbshare::wire {

inline constexpr uint32_t kTableMagic = 0x42545356;  // "VSTB"
inline constexpr uint16_t kTableVersion = 1;
inline constexpr uint32_t kMaxTableEntries = 65536;  // of pages, and of VARs

// A UAR page or a VAR, as the kernel described it when it was allocated.
struct Page {
    uint32_t handle = 0;
    uint32_t id = 0;
    uint32_t length = 0;
    uint32_t doorbell_offset = 0;  // in the mapping; not 0 where a VAR is smaller than a page
    uint64_t mmap_offset = 0;
};
static_assert(sizeof(Page) == 24);

struct TableHeader {
    uint32_t magic = kTableMagic;
    uint16_t version = kTableVersion;
    uint16_t header_size = 224;
    uint64_t lease_id = 0;  // random, and new for each context
    uint32_t pd_handle = 0;
    uint32_t pd_number = 0;
    uint32_t td_units = 0;
    uint32_t page_count = 0;  // one for each TD unit, and for each VAR unit if there is BlueFlame
    uint32_t var_count = 0;
    int32_t numa_node = -1;
    Page shared_page;                // non-cached, for all processes
    std::array<char, 64> address{};  // 0000:3b:00.0
    std::array<char, 64> name{};     // mlx5_0
    std::array<char, 32> node{};     // uverbs0
};
static_assert(sizeof(TableHeader) == 224);

// Bytes of the table that a process locks (F_OFD_SETLK, on a description of its own). The agent
// counts them to report use.
constexpr off_t page_slot(uint32_t index) {  // a write lock: the page's registers are mine
    return index;
}
constexpr off_t var_slot(uint32_t index) {  // a write lock: lent to my mlx5dv_alloc_var
    return off_t{kMaxTableEntries} + index;
}
constexpr off_t mapped_var_slot(uint32_t index) {  // a read lock: mapped by index
    return 2 * off_t{kMaxTableEntries} + index;
}
constexpr off_t reserved_page_slot(uint32_t index) {  // a write lock: my context counts on the page
    return 3 * off_t{kMaxTableEntries} + index;
}
constexpr off_t non_cached_page_slot(uint32_t index) {  // a write lock: my page is a dedicated one
    return 4 * off_t{kMaxTableEntries} + index;
}

// Fills in the header's counts.
Result<Fd> create_table(TableHeader header, std::span<const Page> pages,
                        std::span<const Page> vars);

// A checked copy of a table. It does not keep the fd.
class Table {
public:
    // EPROTO unless `fd` is a sealed memfd with a whole table. It is safe on an untrusted fd.
    // A table that is larger than `max_entries` could make it is refused unread.
    static Result<Table> read(int fd, size_t max_entries = size_t{2} * kMaxTableEntries);

    // Its strings end in NUL.
    const TableHeader& header() const { return *bytes_; }
    std::span<const Page> pages() const { return {entries(), header().page_count}; }
    std::span<const Page> vars() const {
        return {entries() + header().page_count, header().var_count};
    }

private:
    using Bytes = std::unique_ptr<TableHeader, decltype(&free)>;

    explicit Table(Bytes bytes) : bytes_(std::move(bytes)) {}
    const Page* entries() const {
        const auto* start = reinterpret_cast<const std::byte*>(bytes_.get());
        return reinterpret_cast<const Page*>(start + header().header_size);
    }

    Bytes bytes_;
};

}  // namespace verbshare::wire
