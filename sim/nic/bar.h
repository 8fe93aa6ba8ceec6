#pragma once

#include <cstdint>

#include "base/fd.h"

namespace verbshare::sim {

// A device's UAR and VAR pages, as shared memory.
//
// Clients map it through descriptions that each hold a read lock on one byte, the mapping's tag. A
// lock lasts as long as the last mapping made from its description, in whichever process, so the
// daemon can tell what is still mapped without seeing munmap, fork or exit.
class Bar {
public:
    explicit Bar(size_t size);
    Bar(const Bar&) = delete;
    ~Bar();

    Fd lend(uint64_t tag) const;
    bool is_mapped(uint64_t first_tag, uint64_t count) const;

    // An adapter page.
    uint8_t* page(uint32_t number) const;

private:
    Fd memory_;
    size_t size_;
    uint8_t* bytes_;
};

// Another description of the same file or pipe.
Fd reopen(int fd, int flags);

}  // namespace verbshare::sim
