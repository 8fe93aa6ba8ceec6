#include "sim/model/memory.h"

#include <algorithm>
#include <array>

namespace verbshare::sim::model {
namespace {

class JoinedPages : public Memory {
public:
    JoinedPages(Window physical, std::vector<uint64_t> pages, uint64_t page_size)
        : physical_(std::move(physical)), pages_(std::move(pages)), page_size_(page_size) {}

    bool read(uint64_t address, std::span<uint8_t> data) const override {
        return by_page(address, data,
                       [&](uint64_t at, auto part) { return physical_.read(at, part); });
    }
    void write(uint64_t address, View data) const override {
        by_page(address, data, [&](uint64_t at, auto part) { return physical_.write(at, part); });
    }

private:
    template <typename Span, typename Transfer>
    bool by_page(uint64_t address, Span data, Transfer transfer) const {
        while (!data.empty()) {
            const uint64_t offset = address % page_size_;
            const size_t count = std::min<uint64_t>(data.size(), page_size_ - offset);
            if (!transfer(pages_[address / page_size_] + offset, data.first(count))) return false;
            address += count;
            data = data.subspan(count);
        }
        return true;
    }

    Window physical_;
    std::vector<uint64_t> pages_;
    uint64_t page_size_;
};

}  // namespace

Window Window::from(uint64_t offset) const {
    return holds(offset, 0) ? Window{memory, start + offset, size - offset} : Window{};
}

bool Window::read(uint64_t offset, std::span<uint8_t> data) const {
    return holds(offset, data.size()) && memory->read(start + offset, data);
}

bool Window::write(uint64_t offset, View data) const {
    if (!holds(offset, data.size())) return false;
    memory->write(start + offset, data);
    return true;
}

std::optional<uint32_t> Window::read_counter(size_t index) const {
    std::array<uint8_t, sizeof(uint32_t)> counter{};
    if (!read(index * counter.size(), counter)) return std::nullopt;
    return get(counter, {0, 32});
}

void Window::write_counter(size_t index, uint32_t value) const {
    std::array<uint8_t, sizeof value> counter{};
    set(counter, {0, 32}, value);
    write(index * counter.size(), counter);
}

Window join_pages(const Window& physical, View list, uint64_t page_size) {
    constexpr uint64_t kFlags = 0xff;
    std::vector<uint64_t> pages;
    for (; list.size() >= sizeof(uint64_t); list = list.subspan(sizeof(uint64_t))) {
        pages.push_back(get(list, {0, 64}) & ~kFlags);
    }
    const uint64_t size = pages.size() * page_size;
    return {std::make_shared<JoinedPages>(physical, std::move(pages), page_size), 0, size};
}

}  // namespace verbshare::sim::model
