#include "wire/table.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

namespace verbshare::wire {
namespace {

constexpr int kSeals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;

bool describes(const TableHeader& header, size_t size) {
    const size_t entries = size_t{header.page_count} + header.var_count;
    return header.header_size >= sizeof header && header.header_size % alignof(Page) == 0 &&
           header.page_count <= kMaxTableEntries && header.var_count <= kMaxTableEntries &&
           size == header.header_size + entries * sizeof(Page) && header.address.back() == '\0' &&
           header.name.back() == '\0' && header.node.back() == '\0';
}

}  // namespace

Result<Fd> create_table(TableHeader header, std::span<const Page> pages,
                        std::span<const Page> vars) {
    header.page_count = pages.size();
    header.var_count = vars.size();
    const std::array<iovec, 3> parts{{{&header, sizeof header},
                                      {const_cast<Page*>(pages.data()), pages.size_bytes()},
                                      {const_cast<Page*>(vars.data()), vars.size_bytes()}}};
    const auto size = static_cast<ssize_t>(sizeof header + pages.size_bytes() + vars.size_bytes());
    Fd fd(memfd_create("verbshare-table", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!fd) return fail_errno("cannot make the lease's table");
    errno = ENOMEM;  // the only cause of a short write
    if (writev(fd.get(), parts.data(), parts.size()) != size ||
        fcntl(fd.get(), F_ADD_SEALS, kSeals) != 0) {
        return fail_errno("cannot write the lease's table");
    }
    return fd;
}

Result<Table> Table::read(int fd, size_t max_entries) {
    // Seals come first: only a memfd has them, and asking never waits for a file system.
    const int seals = fcntl(fd, F_GET_SEALS);
    struct stat status {};
    if (seals < 0 || (seals & kSeals) != kSeals || fstat(fd, &status) != 0) {
        return fail(EPROTO, "the lease's table is not a sealed memfd");
    }
    const auto size = static_cast<size_t>(status.st_size);
    if (size < sizeof(TableHeader) || size > UINT16_MAX + sizeof(Page) * max_entries) {
        return fail(EPROTO, "a lease's table cannot have ", size, " bytes");
    }
    // A copy, because a mapping of the fd would keep its description, and so its locks, alive.
    Table table(Bytes(static_cast<TableHeader*>(malloc(size)), free));
    if (!table.bytes_) return fail_errno("no memory for the lease's table");
    const ssize_t count = pread(fd, table.bytes_.get(), size, 0);
    if (count != status.st_size) {
        return fail(EPROTO, "the lease's table cannot be read: ",
                    count < 0 ? describe_errno(errno) : "it is cut short");
    }
    const TableHeader& header = table.header();
    if (header.magic != kTableMagic || header.version != kTableVersion ||
        !describes(header, size)) {
        return fail(EPROTO, "the lease's table is malformed, or not of version ", kTableVersion);
    }
    return table;
}

}  // namespace verbshare::wire
