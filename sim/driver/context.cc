#include "sim/driver/context.h"

#include <algorithm>

namespace verbshare::sim {
namespace {

// A mapping's tag is its context's number, and then its slot.
constexpr uint32_t kSlotsPerContext = 1 << 17;
uint64_t contexts_made = 0;

uint32_t take_or_refuse(IdPool& pool) {
    const auto id = pool.take();
    if (!id) throw Refusal{ENOMEM};
    return *id;
}

void drop_unread(std::vector<std::shared_ptr<EventQueue>>& queues) {
    std::erase_if(queues, [](const auto& queue) { return !queue->has_reader(); });
}

bool is_page(uint16_t type) {
    return type == MLX5_IB_OBJECT_UAR || type == MLX5_IB_OBJECT_VAR;
}

}  // namespace

Page::Page(uint16_t type, Context& context)
    : Object(type),
      device(context.device),
      slots(context.mmap_slots),
      slot(take_or_refuse(*slots)),
      tag(context.first_tag + slot) {}

Page::~Page() {
    slots->give_back(slot);
    if (type == MLX5_IB_OBJECT_VAR && id) device.vars.give_back(*id);
    // The driver ignores the firmware's refusal to free a UAR that a queue still names.
    if (resource) device.firmware.abandon(std::move(resource));
}

bool Page::is_mapped() const {
    return device.bar && device.bar->is_mapped(tag, 1);
}

// As mlx5_entry_to_mmap_offset: a command byte lies between the bytes of the index.
uint64_t Page::mmap_offset() const {
    constexpr uint64_t kFirstCommand = 9;
    const uint64_t command = kFirstCommand + (slot >> 16);
    return ((slot & 0xff00) << 8 | command << 8 | (slot & 0xff)) * device.spec.page_size;
}

bool Driver::reap() {
    const size_t pages =
        std::erase_if(destroyed, [](const auto& page) { return !page->is_mapped(); });
    return pages +
               std::erase_if(closed, [](const auto& context) { return !context->is_mapped(); }) >
           0;
}

void Driver::announce(Event event, uint32_t port) const {
    for (const Context* context : contexts) {
        context->announce(event, port);
    }
}

void Driver::disassociate() {
    announce(Event::kDeviceFatal, 0);
    while (!contexts.empty()) {
        (*contexts.begin())->end();
    }
    closed.clear();
    destroyed.clear();
}

Context::Context(Driver& driver)
    : driver(driver),
      device(driver.device),
      first_tag(contexts_made++ * kSlotsPerContext),
      mmap_slots(std::make_shared<IdPool>(0, kSlotsPerContext)) {
    driver.contexts.insert(this);
}

Context::~Context() {
    end();
}

void Context::end() {
    if (std::exchange(ended_, true)) return;
    driver.contexts.erase(this);
    for (const uint32_t handle : newest_first()) {
        objects_.erase(handle);
    }
    // No mapping is left, or the device is going.
    std::erase_if(driver.destroyed, [this](const auto& page) { return page->slots == mmap_slots; });
    transport_domain.reset();
    uctx.reset();
    std::ranges::copy_if(queues_, std::back_inserter(driver.silent_queues), &EventQueue::async);
    drop_unread(driver.silent_queues);
    queues_.clear();
}

bool Context::is_mapped() const {
    return !ended_ && device.bar && device.bar->is_mapped(first_tag, kSlotsPerContext);
}

uint32_t Context::add(std::shared_ptr<Object> object) {
    const uint32_t handle = take_or_refuse(handle_numbers_);
    objects_[handle] = {std::move(object), objects_made_++};
    return handle;
}

std::shared_ptr<Object> Context::find(uint64_t handle, std::optional<uint16_t> type) const {
    require(handle <= INT64_MAX, EINVAL);
    const auto found = handle <= UINT32_MAX ? objects_.find(handle) : objects_.end();
    require(found != objects_.end(), ENOENT);
    require(!type || found->second.object->type == type, EINVAL);
    return found->second.object;
}

std::shared_ptr<Object> Context::remove(uint64_t handle, uint16_t type) {
    std::shared_ptr<Object> object = find(handle, type);
    require(object.use_count() == 2, EBUSY);  // the table and this function
    require(!object->busy(), EBUSY);
    if (is_page(type)) {
        auto page = std::static_pointer_cast<Page>(object);
        if (page->is_mapped()) driver.destroyed.push_back(std::move(page));
    } else if (object->resource.use_count() > 1) {
        // The kernel does not know what DEVX objects use, so it is the firmware that refuses.
        device.firmware.refuse_destroy(object->resource->kind);
    }
    objects_.erase(handle);
    handle_numbers_.give_back(handle);
    return object;
}

std::vector<uint32_t> Context::newest_first() const {
    std::vector<uint32_t> all;
    all.reserve(objects_.size());
    for (const auto& entry : objects_) {
        all.push_back(entry.first);
    }
    std::ranges::sort(all, std::greater(), [this](uint32_t h) { return objects_.at(h).age; });
    return all;
}

std::vector<uint32_t> Context::handles(uint16_t type) const {
    std::vector<uint32_t> chosen = newest_first();
    std::erase_if(chosen,
                  [&](uint32_t handle) { return objects_.at(handle).object->type != type; });
    return chosen;
}

const Page* Context::page_at(uint64_t mmap_offset) const {
    for (const auto& [handle, entry] : objects_) {
        if (!is_page(entry.object->type)) continue;
        const auto* page = static_cast<const Page*>(entry.object.get());
        if (page->mmap_offset() == mmap_offset) return page;
    }
    return nullptr;
}

Fd Context::add_queue(EventQueue::Type type, bool with_entries) {
    drop_unread(queues_);
    Fd reader;
    queues_.push_back(std::make_shared<EventQueue>(type, with_entries, reader));
    return reader;
}

std::shared_ptr<EventQueue> Context::find_queue(uint64_t inode, EventQueue::Type type) const {
    const auto found = std::ranges::find(queues_, inode, &EventQueue::inode);
    require(found != queues_.end() && (*found)->type() == type, EBADF);
    return *found;
}

void Context::announce(Event event, uint32_t port) const {
    for (const auto& queue : queues_) {
        if (queue->async()) queue->post(port, event);
    }
}

model::Window Context::pin_record(const std::shared_ptr<const Memory>& memory, uint64_t address) {
    std::erase_if(record_pages_, [](const auto& entry) { return entry.second.expired(); });
    const uint64_t start = address - address % kAdapterPage;
    auto& known = record_pages_[{memory->caller().address_space, start}];
    model::Window page{known.lock(), start, kAdapterPage};
    if (!page.memory) page = pin(memory, start, kAdapterPage);
    known = page.memory;
    return page.from(address - start);
}

ResourcePtr Context::uar_of(uint32_t page) const {
    ResourcePtr uar = device.firmware.find(Kind::kUar, page / device.spec.uars_per_page(), uctx);
    require(uar != nullptr, EINVAL);
    return uar;
}

}  // namespace verbshare::sim
