// The first byte is the number of fds that came with a message. The rest is read as a request, as a
// reply and as a table.
#include <sys/mman.h>

#include <cstring>

#include "base/unix_socket.h"
#include "tests/fuzz/target.h"
#include "wire/protocol.h"
#include "wire/table.h"

namespace verbshare::test {
namespace {

using Bytes = std::span<const std::byte>;

void check_refusal(const Error& error) {
    require(error.code > 0, "a refusal has an errno");
    const auto delivered = wire::parse_reply(bytes_of(wire::refusal(error)), 0);
    require(
        delivered.code() == error.code && delivered.error().message.view() == error.message.view(),
        "a refusal reaches the holder unchanged");
}

void read_request(Bytes bytes, size_t fd_count) {
    const auto request = wire::parse_request(bytes, fd_count);
    if (!request) return check_refusal(request.error());
    require(request->grant_count >= 1 && request->grant_count <= wire::kMaxGrants &&
                request->device_count <= wire::kMaxDevices,
            "a request is within the limits");
    require(request->grant_count + wire::fds_per_device(request->flags) * request->device_count ==
                fd_count,
            "a request accounts for every fd");
    require(request->kind == wire::RequestKind::kHandBack || request->device_count == 0,
            "only a hand-back brings devices");
    if (request->kind == wire::RequestKind::kChangePage) {
        const wire::PageToChange page = wire::page_to_change(bytes);
        require(memcmp(&page, bytes.subspan(sizeof *request).data(), sizeof page) == 0,
                "the page follows the request");
    }
}

void read_reply(Bytes bytes, size_t fd_count) {
    const auto reply = wire::parse_reply(bytes, fd_count);
    if (!reply) return check_refusal(reply.error());
    require(reply->error == 0 && reply->device_count <= wire::kMaxDevices &&
                wire::fds_per_device(reply->flags) * reply->device_count == fd_count,
            "a reply accounts for every fd");
}

template <size_t Size>
bool is_terminated(const std::array<char, Size>& text) {
    return strnlen(text.data(), Size) < Size;
}

bool same(std::span<const wire::Page> a, std::span<const wire::Page> b) {
    return a.size() == b.size() && memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

void read_table(Bytes bytes) {
    const Fd file(memfd_create("table", MFD_ALLOW_SEALING));
    constexpr int kSeals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;
    require(write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes) &&
                fcntl(file.get(), F_ADD_SEALS, kSeals) == 0,
            "the input is in a sealed memfd");
    const auto table = wire::Table::read(file.get());
    if (!table) return check_refusal(table.error());

    wire::TableHeader header = table->header();
    require(
        is_terminated(header.address) && is_terminated(header.name) && is_terminated(header.node),
        "a table's strings end");
    // The table is in a mapping, where a sanitizer would not see a small overrun.
    require(header.header_size + table->pages().size_bytes() + table->vars().size_bytes() ==
                bytes.size(),
            "a table's entries end where the file does");

    header.header_size = sizeof header;
    const auto rewritten = wire::create_table(header, table->pages(), table->vars());
    const auto again = rewritten ? wire::Table::read(rewritten->get()) : rewritten.error();
    require(again && same(again->pages(), table->pages()) && same(again->vars(), table->vars()),
            "a table that is written again reads the same");
}

}  // namespace
}  // namespace verbshare::test

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace verbshare::test;
    if (size == 0) return 0;
    const Bytes message = std::as_bytes(std::span(data + 1, size - 1));
    read_request(message, data[0]);
    read_reply(message, data[0]);
    read_table(message);
    return 0;
}
