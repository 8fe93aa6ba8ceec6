// The kernel's lifetimes, limits and errnos that verbshare rests on.

#include <gmock/gmock.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/unix_socket.h"
#include "tests/device/bare_verbs.h"
#include "uverbs/capabilities.h"
#include "uverbs/objects.h"

namespace verbshare::test::bare {
namespace {

using testing::ElementsAre;
using uverbs::Object;
using uverbs::PageType;

class Driver : public NicTest {
protected:
    void SetUp() override {
        NicTest::SetUp();
        if (IsSkipped()) return;
        open_device();  // the first open after a bind sends commands that later ones do not
        baseline_ = nic->books();
    }

    Fd open_node() const { return must(open_file(nic->node().c_str(), O_RDWR)); }
    Fd raw_context() const {
        Fd fd = open_node();
        must(uverbs::create_devx_context(fd.get()));
        return fd;
    }
    int64_t held(const std::string& kind) const {
        return nic->books().at(kind) - baseline_.at(kind);
    }
    int64_t commands_for(const std::function<void()>& step) const {
        const int64_t before = nic->commands().at("total");
        step();
        return nic->commands().at("total") - before;
    }

private:
    Counts baseline_;
};

using NoBlueFlameDriver = Driver;

std::shared_ptr<volatile uint32_t> map_page(const Fd& context, const uverbs::Mappable& page,
                                            int flags = MAP_SHARED) {
    void* address = mmap(nullptr, page.length, PROT_READ | PROT_WRITE, flags, context.get(),
                         static_cast<off_t>(page.mmap_offset));
    if (address == MAP_FAILED) return nullptr;
    return {static_cast<uint32_t*>(address),
            [length = page.length](uint32_t* words) { munmap(words, length); }};
}

std::vector<uint32_t> handles_of(const Fd& context, Object type, size_t room = 16) {
    std::vector<uint32_t> handles(room);
    handles.resize(must(uverbs::list_handles(context.get(), type, handles)).size());
    return handles;
}

ibv_td* try_td(ibv_context* context) {
    ibv_td_init_attr attr{};
    return ibv_alloc_td(context, &attr);
}

// Takes capabilities out of this thread's effective set for its life.
class Without {
public:
    explicit Without(uint32_t capabilities) {
        syscall(SYS_capget, &header_, before_.data());
        auto sets = before_;
        sets[0].effective &= ~capabilities;
        syscall(SYS_capset, &header_, sets.data());
    }
    ~Without() { syscall(SYS_capset, &header_, before_.data()); }

private:
    __user_cap_header_struct header_{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> before_{};
};

TEST_F(Driver, AFileGetsOneContextWhichTakesNoPage) {
    const Fd fd = open_node();
    EXPECT_EQ(uverbs::query_context(fd.get()).code(), EINVAL);
    must(uverbs::create_devx_context(fd.get()));
    EXPECT_EQ(uverbs::create_devx_context(fd.get()).code(), EINVAL);
    EXPECT_EQ(uverbs::query_context(fd.get()).code(), 0);
    EXPECT_THAT((std::array{held("uctx"), held("transport_domain"), held("uar")}),
                ElementsAre(1, 1, 0));
}

TEST_F(Driver, AnOpenAnImportAndEveryTwoTdsTakeAPageUntilTheClose) {
    auto context = open_device();
    EXPECT_EQ(held("uar"), 1);
    auto imported = own(ibv_import_device(dup(context->cmd_fd)), ibv_close_device);
    EXPECT_EQ(held("uar"), 2);
    std::vector<std::shared_ptr<ibv_td>> tds;
    for (const int pages : {3, 3, 4}) {
        tds.push_back(own(try_td(imported.get()), ibv_dealloc_td));
        EXPECT_EQ(held("uar"), pages);
    }
    tds.clear();
    EXPECT_EQ(held("uar"), 4);
    imported.reset();
    EXPECT_EQ(held("uar"), 1);
}

TEST_F(Driver, EachCallCostsTheSameFirmwareCommandsOnBothRigs) {
    std::shared_ptr<ibv_context> context;
    std::shared_ptr<ibv_context> imported;
    std::shared_ptr<ibv_td> td;
    EXPECT_EQ(commands_for([&] { context = open_device(); }), 11);
    const int fd = context->cmd_fd;
    EXPECT_EQ(commands_for([&] { imported = own(ibv_import_device(dup(fd)), ibv_close_device); }),
              9);
    EXPECT_EQ(commands_for([&] { must(uverbs::alloc_pd(fd)); }), 1);
    EXPECT_EQ(commands_for([&] { must(uverbs::alloc_var(fd)); }), 0);
    EXPECT_EQ(commands_for([&] { td = own(try_td(context.get()), ibv_dealloc_td); }), 1);
}

TEST_F(Driver, AMappingOrAnFdInFlightKeepsAContextAndAChannelSeesItEnd) {
    Fd context = raw_context();
    const Fd channel = must(uverbs::open_completion_channel(context.get()));
    const Fd events = must(uverbs::open_async_events(context.get()));
    must(uverbs::alloc_pd(context.get()));
    const uverbs::Mappable var = must(uverbs::alloc_var(context.get()));
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    const Fd sender(ends[0]);
    const Fd receiver(ends[1]);
    char byte = 0;
    must(send_message(sender.get(), bytes_of(byte), std::array{context.get()}));
    context.reset();
    EXPECT_EQ(held("pd"), 1);

    auto mapping =
        map_page(must(receive_message(receiver.get(), writable_bytes_of(byte))).fds[0], var);
    ASSERT_TRUE(mapping);
    EXPECT_EQ(held("pd"), 1);
    EXPECT_EQ(poll_now(channel.get()), 0);

    mapping.reset();
    EXPECT_TRUE(eventually([&] { return (poll_now(channel.get()) & (POLLERR | POLLHUP)) != 0; }));
    EXPECT_EQ(held("pd"), 0);
    EXPECT_EQ(held("uctx"), 0);
    EXPECT_EQ(poll_now(events.get()), 0);
}

TEST_F(Driver, HandlesAreReusedLowestFirstAndListedNewestFirst) {
    const Fd context = raw_context();
    for (const uint32_t expected : {0, 1, 2}) {
        EXPECT_EQ(must(uverbs::alloc_pd(context.get())).handle, expected);
    }
    must(uverbs::destroy(context.get(), Object::kPd, 1));
    EXPECT_EQ(uverbs::destroy(context.get(), Object::kPd, 1).code(), ENOENT);
    EXPECT_EQ(uverbs::destroy(context.get(), Object::kVar, 0).code(), EINVAL);
    EXPECT_EQ(must(uverbs::alloc_pd(context.get())).handle, 1U);
    EXPECT_THAT(handles_of(context, Object::kPd), ElementsAre(1, 2, 0));
    EXPECT_THAT(handles_of(context, Object::kPd, 2), ElementsAre(1, 2));
    EXPECT_EQ(uverbs::query_var(context.get(), 0).code(), EPROTONOSUPPORT);
}

TEST_F(Driver, APageThatIsDestroyedWhileMappedIsUnlistedButNotFree) {
    const size_t vars = nic->free_vars();
    const Fd context = raw_context();
    const uverbs::Mappable var = must(uverbs::alloc_var(context.get()));
    const uverbs::Mappable uar = must(uverbs::alloc_uar(context.get(), PageType::kBlueFlame));
    std::vector mappings{map_page(context, var), map_page(context, uar)};
    must(uverbs::destroy(context.get(), Object::kVar, var.handle));
    must(uverbs::destroy(context.get(), Object::kUar, uar.handle));
    EXPECT_THAT(handles_of(context, Object::kVar), ElementsAre());
    EXPECT_THAT(handles_of(context, Object::kUar), ElementsAre());
    EXPECT_FALSE(map_page(context, var));
    EXPECT_EQ(nic->free_vars(), vars - 1);
    EXPECT_EQ(held("uar"), 1);
    mappings.clear();
    EXPECT_EQ(nic->free_vars(), vars);
    EXPECT_EQ(held("uar"), 0);
}

TEST_F(Driver, AVarMapsOnlySharedWholeAndThroughItsOwnContext) {
    const Fd context = raw_context();
    uverbs::Mappable var = must(uverbs::alloc_var(context.get()));
    const auto first = map_page(context, var);
    const auto second = map_page(context, var);
    ASSERT_TRUE(first && second);
    *first = 0x1234;
    EXPECT_EQ(uint32_t{*second}, 0x1234U);
    const Fd other = raw_context();
    EXPECT_TRUE(!map_page(other, var) && errno == EINVAL);
    EXPECT_TRUE(!map_page(context, var, MAP_PRIVATE) && errno == EINVAL);
    var.length *= 2;
    EXPECT_TRUE(!map_page(context, var) && errno == EINVAL);
}

TEST_F(Driver, ADrainedDeviceStillOpensButGivesNoPageVarOrCq) {
    const Neighbour neighbour(*nic);
    const auto context = open_device();
    const auto capabilities = must(uverbs::query_capabilities(context->cmd_fd));
    EXPECT_EQ(neighbour.vars(), capabilities.var_count);
    EXPECT_EQ(neighbour.pages(), 187U);
    EXPECT_EQ(capabilities.var_stride, 4096U);
    EXPECT_EQ(capabilities.var_offset, 3 * 4096U);
    EXPECT_EQ(uverbs::alloc_var(context->cmd_fd).code(), ENOSPC);
    EXPECT_EQ(refusal(try_td(context.get())), ENOMEM);
    EXPECT_EQ(refusal(ibv_create_cq(context.get(), 4, nullptr, nullptr, 0)), EINVAL);
}

TEST_F(Driver, AContextKeepsItsCreatorsRawRights) {
    const Fd as_we_are = raw_context();
    const int64_t privileged = held("privileged_uctx");
    if (privileged == 0) GTEST_SKIP() << "this user has no CAP_NET_RAW";
    const Without raw(1U << CAP_NET_RAW | 1U << CAP_SYS_RAWIO);
    const Fd without = raw_context();
    EXPECT_EQ(held("uctx"), 2);
    EXPECT_EQ(held("privileged_uctx"), 1);
}

TEST_F(Driver, MemlockLimitsWhatAProcessPinsInAll) {
    constexpr size_t kHalf = 8 * 4096;
    alignas(4096) static std::array<char, kHalf + 1> memory;
    const auto context = open_device();
    const auto pd = own(ibv_alloc_pd(context.get()), ibv_dealloc_pd);
    rlimit before{};
    getrlimit(RLIMIT_MEMLOCK, &before);
    const auto restored = own(&before, [](rlimit* old) { setrlimit(RLIMIT_MEMLOCK, old); });
    const auto pin = [&](size_t size, rlim_t most) {
        const Without unlimited(1U << CAP_IPC_LOCK);
        const rlimit limit{most, before.rlim_max};
        setrlimit(RLIMIT_MEMLOCK, &limit);
        return ibv_reg_mr(pd.get(), memory.data(), size, 0);
    };
    EXPECT_EQ(refusal(pin(1, 0)), EPERM);
    const auto first = own(pin(kHalf, 2 * kHalf), ibv_dereg_mr);
    EXPECT_EQ(refusal(pin(kHalf + 1, 2 * kHalf)), ENOMEM);
    const auto second = own(pin(kHalf, 2 * kHalf), ibv_dereg_mr);
    EXPECT_EQ(uverbs::destroy(context->cmd_fd, Object::kPd, pd->handle).code(), EBUSY);
}

TEST_F(Driver, APortFlapIsAnEventAndAState) {
    const auto context = open_device();
    ibv_port_attr port{};
    nic->fault("port-down");
    EXPECT_EQ(next_event(context.get()), IBV_EVENT_PORT_ERR);
    EXPECT_TRUE(ibv_query_port(context.get(), 1, &port) == 0 && port.state == IBV_PORT_DOWN);
    nic->fault("port-up");
    EXPECT_EQ(next_event(context.get()), IBV_EVENT_PORT_ACTIVE);
    EXPECT_TRUE(ibv_query_port(context.get(), 1, &port) == 0 && port.state == IBV_PORT_ACTIVE);
}

TEST_F(Driver, AnUnbindEndsEveryContextForGood) {
    const Fd context = raw_context();
    const auto imported = own(ibv_import_device(dup(context.get())), ibv_close_device);
    const Fd channel = must(uverbs::open_completion_channel(context.get()));
    const uverbs::Mappable var = must(uverbs::alloc_var(context.get()));
    const auto mapping = map_page(context, var);
    *mapping = 0x1234;
    const Path node = nic->node();
    nic->fault("unbind");
    EXPECT_NE(access(node.c_str(), F_OK), 0);
    EXPECT_EQ(next_event(imported.get()), IBV_EVENT_DEVICE_FATAL);
    EXPECT_NE(poll_now(channel.get()) & (POLLERR | POLLHUP), 0);
    EXPECT_EQ(uint32_t{*mapping}, 0U);
    EXPECT_TRUE(!map_page(context, var) && errno == EIO);
    nic->fault("bind");
    ASSERT_TRUE(eventually([&] { return nic->bound(); }));
    EXPECT_EQ(uverbs::query_context(context.get()).code(), EIO);
    EXPECT_EQ(must(uverbs::alloc_var(raw_context().get())).page_id, var.page_id);
}

TEST_F(NoBlueFlameDriver, GivesOnlyNonCachedPages) {
    const Fd context = raw_context();
    EXPECT_EQ(uverbs::alloc_uar(context.get(), PageType::kBlueFlame).code(), EOPNOTSUPP);
    EXPECT_EQ(uverbs::alloc_uar(context.get(), PageType::kNonCached).code(), 0);
}

}  // namespace
}  // namespace verbshare::test::bare
