#include "agent/leases/uverbs_nic.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "agent/worker.h"
#include "uverbs/capabilities.h"

namespace verbshare {
namespace {

class UverbsContext : public Context {
public:
    UverbsContext(Fd fd, std::shared_ptr<std::atomic<uint64_t>> progress)
        : fd_(std::move(fd)), progress_(std::move(progress)) {}

    int fd() const override { return fd_.get(); }
    Result<uverbs::Pd> alloc_pd() override { return answered(uverbs::alloc_pd(fd())); }
    Result<uint32_t> query_pd(uint32_t handle) override {
        return answered(uverbs::query_pd(fd(), handle));
    }
    Result<uverbs::Mappable> alloc_page(uverbs::PageType type) override {
        return answered(uverbs::alloc_uar(fd(), type));
    }
    Result<uverbs::Mappable> alloc_var() override { return answered(uverbs::alloc_var(fd())); }
    Result<> destroy(uverbs::Object type, uint32_t handle) override {
        return answered(uverbs::destroy(fd(), type, handle));
    }

    Result<std::vector<uint32_t>> list(uverbs::Object type) override {
        std::vector<uint32_t> handles(255);
        while (true) {
            auto listed = answered(uverbs::list_handles(fd(), type, handles));
            if (!listed) return listed.error();
            if (listed->size() < handles.size() || handles.size() == uverbs::kMaxListedHandles) {
                handles.resize(listed->size());
                return handles;
            }
            handles.resize(uverbs::kMaxListedHandles);
        }
    }

    Result<Witness> witness() override {
        auto channel = answered(uverbs::open_completion_channel(fd()));
        if (!channel) return channel.error();
        return Witness([channel = std::make_shared<Fd>(std::move(*channel))] {
            pollfd ended{channel->get(), 0};
            return poll(&ended, 1, 0) > 0;
        });
    }

private:
    template <typename T>
    Result<T> answered(Result<T> result) {
        ++*progress_;
        return result;
    }

    Fd fd_;
    std::shared_ptr<std::atomic<uint64_t>> progress_;
};

// No capability says how many pages the firmware keeps, or that the kernel refuses BlueFlame pages,
// as it does where write combining does not work.
Result<> try_a_page(Context& context, DeviceLimits& limits) {
    auto page = context.alloc_page(uverbs::PageType::kBlueFlame);
    limits.blueflame = page.code() != EOPNOTSUPP;
    if (!limits.blueflame) page = context.alloc_page(uverbs::PageType::kNonCached);
    if (is_exhausted(page.code())) return {};
    if (!page) return page.error();
    // Its ID counts pages of 4 KiB.
    limits.first_page = page->page_id / (limits.page_bytes >> 12);
    return context.destroy(uverbs::Object::kUar, page->handle);
}

}  // namespace

Result<ContextPtr> UverbsNic::create_context() {
    return create_context_at(node_);
}

Context::Witness UverbsNic::discard(ContextPtr context) {
    const auto closed = std::make_shared<std::atomic<bool>>(false);
    // A Worker of its own, so that a slow close holds up no other.
    Worker(Worker::Kind::kBackground).post([context = std::move(context), closed]() mutable {
        context.reset();
        *closed = true;
    });
    return [closed] { return closed->load(); };
}

Result<Fd> open_device_node(const Path& node) {
    auto fd = open_file(node.c_str(), O_RDWR);
    if (fd) return fd;
    const bool refused = fd.code() == EACCES || fd.code() == EPERM;
    return fd.error().with_fix(
        refused ? "run the agent as root, in a privileged container if in one"
                : "check that ib_uverbs is loaded and that --device-dir is right");
}

Result<ContextPtr> UverbsNic::create_context_at(const Path& node) {
    auto fd = open_device_node(node);
    if (!fd) return fd.error();
    auto made = uverbs::create_devx_context(fd->get());
    ++*progress_;
    if (made.code() == EINVAL || made.code() == EOPNOTSUPP || made.code() == EPROTONOSUPPORT ||
        made.code() == ENOTTY) {
        return fail(EOPNOTSUPP, "no DEVX context (", made.error().cause(), ")")
            .with_fix("it needs Linux 5.9 or later, and UCTX_EN=1 in the firmware (mlxconfig)");
    }
    if (!made) return made.error().within(node);
    return wrap(std::move(*fd));
}

ContextPtr UverbsNic::wrap(Fd context) {
    return std::make_shared<UverbsContext>(std::move(context), progress_);
}

Result<UverbsNic::Survey> UverbsNic::survey(uint64_t bar_bytes, const Path& parent_node,
                                            ContextPtr stocks) {
    // Every lease needs the node, though the stock may not.
    if (auto node = stocks ? open_device_node(node_) : Fd(); !node) return node.error();
    auto context = stocks ? std::move(stocks) : create_context();
    if (!context) return context.error();
    const int fd = (*context)->fd();
    const Result<> importable = uverbs::query_context(fd);
    if (importable.code() == EPROTONOSUPPORT) {
        return importable.error()
            .within("the kernel cannot import a context")
            .with_fix("it needs Linux 5.9 or later");
    }
    if (!importable) return importable.error();
    auto events = uverbs::open_async_events(fd);
    if (!events) return events.error();
    fcntl(events->get(), F_SETFL, O_NONBLOCK);
    auto capabilities = uverbs::query_capabilities(fd);
    if (!capabilities) return capabilities.error();

    if (!parent_node.empty()) {
        auto parent = create_context_at(parent_node);
        auto parents = parent ? uverbs::query_capabilities((*parent)->fd()) : parent.error();
        if (!parents) return parents.error().within("cannot ask the parent for the BAR's size");
        bar_bytes = parents->subfunction_bar_bytes;
    }
    DeviceLimits limits{.bar_bytes = bar_bytes,
                        .page_bytes = capabilities->page_bytes,
                        .var_count = capabilities->var_count,
                        .var_stride = capabilities->var_stride,
                        .var_offset = capabilities->var_offset,
                        .vars_refused = capabilities->vars_refused};
    if (auto tried = try_a_page(**context, limits); !tried) return tried.error();
    return Survey{.context = *context, .limits = limits, .events = std::move(*events)};
}

Result<ContextPtr> UverbsNic::adopt(int untrusted_fd) {
    struct statx given {};
    struct stat own {};
    // DONT_SYNC, because the fd could be of a file system that never answers.
    if (statx(untrusted_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &given) != 0 ||
        stat(node_.c_str(), &own) != 0 || !S_ISCHR(given.stx_mode) ||
        makedev(given.stx_rdev_major, given.stx_rdev_minor) != own.st_rdev) {
        return fail(EINVAL, "that fd is not of ", node_.filename());
    }
    if (auto live = uverbs::query_context(untrusted_fd); !live) return live.error();
    auto fd = duplicate(untrusted_fd);
    if (!fd) return fd.error();
    return wrap(std::move(*fd));
}

}  // namespace verbshare
