#include "native/preload/complain.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "base/utf8.h"
#include "native/lease/process.h"

namespace verbshare {
namespace {

// Hashes. Once it is full, the process has been told enough.
std::array<std::atomic<uint64_t>, 32> said;

uint64_t hash_of(std::string_view text) {
    uint64_t hash = 0;
    for (const unsigned char byte : text) {
        hash = hash * 257 + byte;
    }
    return hash | uint64_t{1} << 63;
}

}  // namespace

Text<1023> printable(std::string_view text) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    Text<1023> safe;
    while (!text.empty()) {
        const Character next = take_character(text);
        if (next.code && !next.is_control()) {
            safe.append(next.bytes);
            continue;
        }
        for (const unsigned char byte : next.bytes) {
            safe.append("\\x", kDigits[byte / 16], kDigits[byte % 16]);
        }
    }
    return safe;
}

void complain(std::string_view message) {
    const lease::Uncancellable uncancellable;
    const int errno_before = errno;
    const Text<1039> line("verbshare: ", printable(message), '\n');
    static_cast<void>(TEMP_FAILURE_RETRY(write(STDERR_FILENO, line.c_str(), line.view().size())));
    errno = errno_before;
}

void complain_once(std::string_view message) {
    const uint64_t hash = hash_of(message);
    for (std::atomic<uint64_t>& slot : said) {
        uint64_t found = 0;
        if (slot.compare_exchange_strong(found, hash)) return complain(message);
        if (found == hash) return;
    }
}

}  // namespace verbshare
