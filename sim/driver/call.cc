#include "sim/driver/call.h"

namespace verbshare::sim {

// The checks and their errnos are those of uverbs_set_attr and uverbs_process_attr.
Call::Call(Context& context, std::shared_ptr<const Memory> memory, const Request& request,
           const ib_uverbs_ioctl_hdr& header, const Method& method)
    : context(context),
      device(context.device),
      memory(std::move(memory)),
      method(method),
      request_(request),
      address_(request.address + sizeof header),
      attributes_(header.num_attrs) {
    require(this->memory->read(address_, attributes_.data(), std::span(attributes_).size_bytes()),
            EFAULT);
    for (size_t position = 0; position < attributes_.size(); ++position) {
        const ib_uverbs_attr& given = attributes_[position];
        const auto spec = std::ranges::find(method.attributes, given.attr_id, &AttributeSpec::id);
        if (spec == method.attributes.end()) {
            require((given.flags & UVERBS_ATTR_F_MANDATORY) == 0, EPROTONOSUPPORT);
            continue;
        }
        require(positions_.emplace(given.attr_id, position).second, EINVAL);
        require(given.len >= spec->shortest && given.len <= spec->longest, EINVAL);
        require(given.attr_data.reserved == 0, EINVAL);
    }
    for (const AttributeSpec& spec : method.attributes) {
        require(!spec.mandatory || has(spec.id), EINVAL);
    }
}

const ib_uverbs_attr* Call::find(uint16_t id) const {
    const auto found = positions_.find(id);
    return found == positions_.end() ? nullptr : &attributes_[found->second];
}

std::optional<uint64_t> Call::inode_of(int64_t fd) const {
    if (fd < 0 || fd > INT32_MAX) return 0;
    for (size_t i = 0; i < request_.identified_count && i < request_.identified.size(); ++i) {
        if (request_.identified[i].fd == fd) return request_.identified[i].inode;
    }
    return std::nullopt;
}

std::optional<int> Call::unidentified_fd() const {
    for (const AttributeSpec& spec : method.attributes) {
        const ib_uverbs_attr* given = spec.type == AttributeSpec::kFd ? find(spec.id) : nullptr;
        if (given != nullptr && !inode_of(given->data_s64)) return given->data_s64;
    }
    return std::nullopt;
}

std::shared_ptr<EventQueue> Call::queue(uint16_t id, EventQueue::Type type) const {
    return has(id) ? context.find_queue(inode_of(find(id)->data_s64).value_or(0), type) : nullptr;
}

Bytes Call::bytes(uint16_t id) const {
    Bytes given(length(id));
    if (given.empty()) return given;
    const ib_uverbs_attr& attribute = *find(id);
    if (given.size() <= sizeof attribute.data) {
        memcpy(given.data(), &attribute.data, given.size());
    } else {
        require(memory->read(attribute.data, given.data(), given.size()), EFAULT);
    }
    return given;
}

void Call::out_bytes(uint16_t id, const void* data, size_t size) {
    if (!has(id)) return;
    require(memory->write(at(id).data, data, std::min(size, length(id))), EFAULT);
    at(id).flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

uint32_t Call::create(std::shared_ptr<Object> object) {
    const uint16_t type = object->type;
    return created_.emplace(context.add(std::move(object)), type).first;
}

void Call::create(uint16_t id, std::shared_ptr<Object> object) {
    at(id).data = create(std::move(object));
}

void Call::return_fd(uint16_t id, Fd fd) {
    outcome_ = {std::move(fd), at(id).data};
    if (length(id) > 0) return;
    at(id).data = 0;
    outcome_.fd_address =
        address_ + positions_.at(id) * sizeof(ib_uverbs_attr) + offsetof(ib_uverbs_attr, data);
}

Call::Outcome Call::finish() {
    require(memory->write(address_, attributes_.data(), std::span(attributes_).size_bytes()),
            EFAULT);
    return std::move(outcome_);
}

void Call::abandon() {
    if (created_) context.remove(created_->first, created_->second);
}

void destroy_object(Call& call) {
    call.context.remove(call.handle(call.method.attributes[0].id), call.method.object);
}

}  // namespace verbshare::sim
