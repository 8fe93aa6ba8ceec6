// A plain verbs program that does what each message on a socket says, and answers it: "ok" and any
// values, or an errno's name. Only a library-context knows of verbshare. Its driver is
// verbs_process.h.
#include <dlfcn.h>
#include <infiniband/mlx5dv.h>
#include <linux/dma-heap.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <verbshare.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <sstream>
#include <thread>

#include "base/unix_socket.h"
#include "loopback.h"

// rdma-core 63 and later.
extern "C" {
[[gnu::weak]] int mlx5dv_devx_obj_export(mlx5dv_devx_obj* object, void* data);
[[gnu::weak]] int mlx5dv_devx_umem_export(mlx5dv_devx_umem* umem, void* data);
[[gnu::weak]] int mlx5dv_var_export(mlx5dv_var* var, void* data);
[[gnu::weak]] mlx5dv_devx_obj* mlx5dv_devx_obj_import(ibv_context* context, void* data);
[[gnu::weak]] mlx5dv_devx_umem* mlx5dv_devx_umem_import(ibv_context* context, void* data);
[[gnu::weak]] mlx5dv_var* mlx5dv_var_import(ibv_context* context, void* data);
}

namespace {

using namespace verbshare;

constexpr int kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
constexpr ibv_gid kGroup{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
constexpr uint16_t kGroupLid = 0xc001;

struct Refusal {
    int code;
};

void require(int code) {
    if (code != 0) throw Refusal{code < 0 ? -code : code};
}

template <typename T>
T* made(T* object) {
    if (object == nullptr) throw Refusal{errno};
    return object;
}

struct Object {
    Object() = default;
    template <typename T, typename Destroy>
    Object(T* made_object, Destroy destroy)
        : pointer(made(made_object)), end([=] { return destroy(made_object); }) {}

    void* pointer = nullptr;
    std::function<int()> end;
};

void* new_memory(size_t bytes) {
    return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

ibv_context* open_first_device() {
    ibv_device** devices = made(ibv_get_device_list(nullptr));
    errno = ENODEV;
    ibv_context* context = *devices != nullptr ? ibv_open_device(*devices) : nullptr;
    const int code = errno;
    ibv_free_device_list(devices);
    errno = code;
    return context;
}

ibv_context* open_through_library() {
    verbshare_lease* lease = nullptr;
    const verbshare_device* device = nullptr;
    require(verbshare_open(nullptr, &lease));
    require(verbshare_get_device(lease, 0, &device));
    return device->context;
}

ibv_qp* create_qp(ibv_pd* pd, ibv_cq* cq, ibv_qp_type type) {
    ibv_qp_init_attr attr{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = type};
    return ibv_create_qp(pd, &attr);
}

// To the port itself. It is an object of the kernel's only on RoCE.
ibv_ah* create_ah(ibv_pd* pd) {
    ibv_ah_attr attr{.grh = {.hop_limit = 1}, .dlid = 1, .is_global = 1, .port_num = 1};
    require(ibv_query_gid(pd->context, 1, 0, &attr.grh.dgid));
    return ibv_create_ah(pd, &attr);
}

mlx5dv_devx_obj* create_devx(ibv_context* context, std::span<uint32_t> command) {
    std::ranges::transform(command, command.begin(), [](uint32_t word) { return htobe32(word); });
    std::array<uint32_t, 4> out{};
    return mlx5dv_devx_obj_create(context, command.data(), command.size_bytes(), out.data(),
                                  sizeof out);
}

// The system's heap stands in for a GPU. Only the umem keeps the dma-buf.
mlx5dv_devx_umem* register_dma_buf(ibv_context* context) {
    const Fd heap(open("/dev/dma_heap/system", O_RDONLY | O_CLOEXEC));
    dma_heap_allocation_data allocation{.len = 1 << 20, .fd_flags = O_RDWR | O_CLOEXEC};
    require(ioctl(heap.get(), DMA_HEAP_IOCTL_ALLOC, &allocation) == 0 ? 0 : errno);
    const Fd buffer(static_cast<int>(allocation.fd));
    mlx5dv_devx_umem_in in{.size = allocation.len,
                           .access = IBV_ACCESS_LOCAL_WRITE,
                           .pgsz_bitmap = 4096,
                           .comp_mask = MLX5DV_UMEM_MASK_DMABUF,
                           .dmabuf_fd = buffer.get()};
    return mlx5dv_devx_umem_reg_ex(context, &in);
}

// CREATE_MKEY for the umem's first byte.
mlx5dv_devx_obj* create_mkey(ibv_pd* pd, const mlx5dv_devx_umem& umem) {
    mlx5dv_pd numbers{};
    mlx5dv_obj query{.pd = {pd, &numbers}};
    require(mlx5dv_init_obj(&query, MLX5DV_OBJ_PD));
    std::array<uint32_t, 68> command{0x200 << 16, 0, 0, 1 << 30, 0xd00, 0xffffff00, 0, numbers.pdn};
    command[11] = 1;
    command[25] = umem.umem_id;
    return create_devx(pd->context, command);
}

int write_to(loopback& queue, const ibv_mr& source, uint64_t address, uint32_t rkey) {
    const ibv_sge word{reinterpret_cast<uintptr_t>(source.addr), sizeof(uint64_t), source.lkey};
    return loopback_transfer(&queue, IBV_WR_RDMA_WRITE, word, address, rkey) == 0 ? 0 : ECOMM;
}

// Makes and ends objects of the main types, and checks a write through them.
void churn_once(ibv_context* context, uint64_t value) {
    alignas(4096) static std::array<uint64_t, 512> words;
    ibv_pd* pd = made(ibv_alloc_pd(context));
    ibv_mr* mr = made(ibv_reg_mr(pd, words.data(), sizeof words, kAllRights));
    mlx5dv_devx_umem* umem =
        made(mlx5dv_devx_umem_reg(context, words.data(), sizeof words, IBV_ACCESS_LOCAL_WRITE));
    mlx5dv_devx_obj* mkey = made(create_mkey(pd, *umem));
    loopback queue{};
    require(loopback_open(&queue, pd));
    words[0] = value;
    require(write_to(queue, *mr, reinterpret_cast<uintptr_t>(&words[1]), mr->rkey));
    require(std::atomic_ref(words[1]) == value ? 0 : EBADMSG);
    require(ibv_destroy_qp(std::exchange(queue.qp, nullptr)));
    require(ibv_destroy_cq(std::exchange(queue.cq, nullptr)));
    loopback_close(&queue);
    require(mlx5dv_devx_obj_destroy(mkey));
    require(mlx5dv_devx_umem_dereg(umem));
    require(ibv_dereg_mr(mr));
    require(ibv_dealloc_pd(pd));
}

class Script {
public:
    explicit Script(Fd channel) : channel_(std::move(channel)) {}

    void run() {
        for (answer_ = "ok " + std::to_string(getpid());;) {
            if (!send_message(channel_.get(), std::as_bytes(std::span(answer_)))) return;
            std::array<char, 512> text{};
            auto message = receive_message(channel_.get(), std::as_writable_bytes(std::span(text)));
            if (!message || message->size == 0) return;
            words_ = std::istringstream(text.data());
            passed_ = std::move(message->fds[0]);
            answer_ = "ok";
            try {
                commands_.at(next<std::string>())();
            } catch (const Refusal& refusal) {
                answer_ = strerrorname_np(refusal.code);
            }
        }
    }

private:
    // What an export call fills in.
    using Exported = std::array<uint64_t, 8>;

    template <typename T = uint64_t>
    T next() {
        T word{};
        words_ >> word;
        return word;
    }
    template <typename T>
    T* object() {
        return static_cast<T*>(objects_.at(next()).pointer);
    }
    void tell(uint64_t value) { answer_ += " " + std::to_string(value); }

    void make() {
        const uint64_t id = next();
        Object object = makers_.at(next<std::string>())();
        objects_[id] = std::move(object);
    }

    Object make_qp(ibv_qp_type type) {
        auto* pd = object<ibv_pd>();
        return {create_qp(pd, object<ibv_cq>(), type), ibv_destroy_qp};
    }

    Object make_mr() {
        auto* pd = object<ibv_pd>();
        const size_t bytes = std::max<size_t>(next() << 20, 4096);
        return {ibv_reg_mr(pd, new_memory(bytes), bytes, kAllRights), ibv_dereg_mr};
    }

    Object make_queue() {
        auto* queue = new loopback{};
        require(loopback_open(queue, object<ibv_pd>()));
        return {queue, [](loopback* ended) { return loopback_close(ended), 0; }};
    }

    static int free_var(mlx5dv_var* var) { return mlx5dv_free_var(var), 0; }

    Object import() {
        const auto kind = next<std::string>();
        auto* context = object<ibv_context>();
        Exported data{};
        std::ranges::generate(data, [this] { return next(); });
        if (kind == "var") return {mlx5dv_var_import(context, &data), free_var};
        if (kind == "umem")
            return {mlx5dv_devx_umem_import(context, &data), mlx5dv_devx_umem_dereg};
        return {mlx5dv_devx_obj_import(context, &data), mlx5dv_devx_obj_destroy};
    }

    void export_object() {
        require(mlx5dv_var_export != nullptr ? 0 : ENOSYS);
        const auto kind = next<std::string>();
        Exported data{};
        require(kind == "var"    ? mlx5dv_var_export(object<mlx5dv_var>(), &data)
                : kind == "umem" ? mlx5dv_devx_umem_export(object<mlx5dv_devx_umem>(), &data)
                                 : mlx5dv_devx_obj_export(object<mlx5dv_devx_obj>(), &data));
        std::ranges::for_each(data, [this](uint64_t word) { tell(word); });
    }

    void write() {
        auto* queue = object<loopback>();
        auto* source = object<ibv_mr>();
        const uint64_t address = next();
        require(write_to(*queue, *source, address, next()));
    }

    // The child answers on the socket that came with the message.
    void fork_child() {
        const pid_t child = fork();
        require(child < 0 ? errno : 0);
        if (child != 0) return passed_.reset();
        channel_ = std::move(passed_);
        tell(getpid());
    }

    void exec_anew() {
        fcntl(channel_.get(), F_SETFD, 0);
        const std::string fd = std::to_string(channel_.get());
        execl("/proc/self/exe", "scripted-verbs", "--fd", fd.c_str(), nullptr);
        require(errno);
    }

    void interrupt() {
        const int step = next();
        reinterpret_cast<void (*)(int, int)>(dlsym(RTLD_DEFAULT, "interrupt_at"))(step, next());
    }

    void start_churn() {
        churn_ = std::jthread([this, context = object<ibv_context>()](const std::stop_token& stop) {
            try {
                do {
                    churn_once(context, ++writes_);
                } while (!stop.stop_requested());
            } catch (const Refusal& refusal) {
                churn_failure_ = refusal.code;
            }
        });
    }

    Fd channel_;
    Fd passed_;
    std::istringstream words_;
    std::string answer_;
    std::map<uint64_t, Object> objects_;
    std::jthread churn_;
    uint64_t writes_ = 0;
    int churn_failure_ = 0;

    // Each takes the objects that it is made on, in order.
    const std::map<std::string, std::function<Object()>> makers_{
        {"context", [] { return Object(open_first_device(), ibv_close_device); }},
        {"library-context",
         [] { return Object(open_through_library(), [](auto*) { return EPERM; }); }},
        {"imported-context",
         [this] {
             return Object(ibv_import_device(dup(object<ibv_context>()->cmd_fd)), ibv_close_device);
         }},
        {"pd", [this] { return Object(ibv_alloc_pd(object<ibv_context>()), ibv_dealloc_pd); }},
        {"cq",
         [this] {
             return Object(ibv_create_cq(object<ibv_context>(), 4, nullptr, nullptr, 0),
                           ibv_destroy_cq);
         }},
        {"td",
         [this] {
             ibv_td_init_attr attr{};
             return Object(ibv_alloc_td(object<ibv_context>(), &attr), ibv_dealloc_td);
         }},
        {"var", [this] { return Object(mlx5dv_alloc_var(object<ibv_context>(), 0), free_var); }},
        {"umem",
         [this] {
             return Object(mlx5dv_devx_umem_reg(object<ibv_context>(), new_memory(4096), 4096,
                                                IBV_ACCESS_LOCAL_WRITE),
                           mlx5dv_devx_umem_dereg);
         }},
        {"dma-buf-umem",
         [this] {
             return Object(register_dma_buf(object<ibv_context>()), mlx5dv_devx_umem_dereg);
         }},
        {"transport-domain",
         [this] {
             std::array<uint32_t, 4> command{0x816 << 16};
             return Object(create_devx(object<ibv_context>(), command), mlx5dv_devx_obj_destroy);
         }},
        {"mkey",
         [this] {
             auto* pd = object<ibv_pd>();
             return Object(create_mkey(pd, *object<mlx5dv_devx_umem>()), mlx5dv_devx_obj_destroy);
         }},
        {"srq",
         [this] {
             ibv_srq_init_attr attr{.attr = {.max_wr = 4, .max_sge = 1}};
             return Object(ibv_create_srq(object<ibv_pd>(), &attr), ibv_destroy_srq);
         }},
        {"ah", [this] { return Object(create_ah(object<ibv_pd>()), ibv_destroy_ah); }},
        {"mr", [this] { return make_mr(); }},
        {"qp", [this] { return make_qp(IBV_QPT_RC); }},
        {"ud-qp", [this] { return make_qp(IBV_QPT_UD); }},
        {"queue", [this] { return make_queue(); }},
        {"import", [this] { return import(); }},
        {"imported-pd",
         [this] {
             auto* context = object<ibv_context>();
             return Object(ibv_import_pd(context, next()), ibv_dealloc_pd);
         }},
        {"imported-mr",
         [this] {
             auto* pd = object<ibv_pd>();
             return Object(ibv_import_mr(pd, next()), ibv_dereg_mr);
         }},
    };

    const std::map<std::string, std::function<void()>> commands_{
        {"make", [this] { make(); }},
        {"end", [this] { require(objects_.at(next()).end()); }},
        {"export", [this] { export_object(); }},
        {"join-group", [this] { require(ibv_attach_mcast(object<ibv_qp>(), &kGroup, kGroupLid)); }},
        {"pd-handle", [this] { tell(object<ibv_pd>()->handle); }},
        {"mr-handle", [this] { tell(object<ibv_mr>()->handle); }},
        {"qp-number", [this] { tell(object<loopback>()->qp->qp_num); }},
        {"address-and-key",
         [this] {
             const auto* mr = object<ibv_mr>();
             tell(reinterpret_cast<uintptr_t>(mr->addr));
             tell(mr->rkey);
         }},
        {"connect",
         [this] {
             auto* queue = object<loopback>();
             require(loopback_connect(queue, next()));
         }},
        {"write", [this] { write(); }},
        {"fork", [this] { fork_child(); }},
        {"exec", [this] { exec_anew(); }},
        {"exit", [] { _exit(0); }},
        {"interrupt", [this] { interrupt(); }},
        {"start-churn", [this] { start_churn(); }},
        {"stop-churn",
         [this] {
             churn_ = {};
             require(churn_failure_);
         }},
    };
};

}  // namespace

// scripted-verbs SOCKET, or --fd FD
int main(int argc, char** argv) {
    signal(SIGCHLD, SIG_IGN);
    auto channel = argc > 2 ? Fd(atoi(argv[2])) : connect_unix(argv[1], SOCK_SEQPACKET);
    if (!channel) return 1;
    Script(std::move(*channel)).run();
    _exit(0);
}
