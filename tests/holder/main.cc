// A container's process that does what each line of its input says, well-behaved or not, and
// answers each with one line: "ok", a number, or "error", an errno's name and a sentence.

#include <sys/mman.h>
#include <sys/wait.h>
#include <verbshare.h>

#include <atomic>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <thread>
#include <vector>

#include "loopback.h"
#include "uverbs/objects.h"

namespace {

using namespace verbshare;

void require(int result, const char* why) {
    if (result == 0) return;
    throw std::runtime_error(result < 0 ? std::string(strerrorname_np(-result)) + " " + why : why);
}

void call(int result) {
    require(result, verbshare_last_error());
}

template <typename T>
void call(const Result<T>& result) {
    if (!result) require(-result.code(), result.error().message.c_str());
}

// A QP in a TD that writes one half of a buffer to the other.
class Writer {
public:
    explicit Writer(const verbshare_device* device) {
        call(verbshare_alloc_td(device, &td_));
        call(verbshare_alloc_buffer(device, 16, VERBSHARE_BUFFER_REMOTE_WRITE, &buffer_));
        call(loopback_open(&queue_, td_->pd));
    }
    Writer(const Writer&) = delete;
    ~Writer() {
        loopback_close(&queue_);
        verbshare_free_buffer(buffer_);
        verbshare_free_td(td_);
    }

    bool write(uint64_t value) {
        auto* words = static_cast<volatile uint64_t*>(buffer_->addr);
        words[0] = value;
        return loopback_transfer(&queue_, IBV_WR_RDMA_WRITE, {buffer_->iova, 8, buffer_->lkey},
                                 buffer_->iova + 8, buffer_->rkey) == 0 &&
               words[1] == value;
    }

private:
    verbshare_td* td_ = nullptr;
    verbshare_buffer* buffer_ = nullptr;
    loopback queue_{};
};

class Script {
public:
    std::string perform(const std::string& command) {
        answer_ = "ok";
        commands_.at(command)();
        return answer_;
    }

private:
    int fd() const { return device_->context->cmd_fd; }

    void open() {
        call(verbshare_open(nullptr, &lease_));
        call(verbshare_get_device(lease_, 0, &device_));
    }

    void count_tds() {
        std::vector<verbshare_td*> tds;
        for (verbshare_td* td = nullptr; verbshare_alloc_td(device_, &td) == 0;) {
            tds.push_back(td);
        }
        for (verbshare_td* td : tds) {
            call(verbshare_free_td(td));
        }
        answer_ = std::to_string(tds.size());
    }

    void start_traffic() {
        std::thread([this, writer = std::make_unique<Writer>(device_)] {
            while (writer->write(writes_ + 1)) {
                ++writes_;
                usleep(1000);
            }
            traffic_failed_ = true;
        }).detach();
    }

    void report_traffic() {
        require(traffic_failed_, "a write was lost");
        answer_ = std::to_string(writes_);
    }

    // By a child, as a crashed worker does: a process cannot close its lease under a CQ of its own.
    static void leave_objects() {
        const pid_t child = fork();
        if (child == 0) {
            verbshare_lease* lease = nullptr;
            const verbshare_device* device = nullptr;
            _exit(verbshare_open(nullptr, &lease) || verbshare_get_device(lease, 0, &device) ||
                  !ibv_create_cq(device->context, 1, nullptr, nullptr, 0) ||
                  !ibv_alloc_pd(device->context));
        }
        int status = -1;
        waitpid(child, &status, 0);
        require(status != 0, "no CQ or no PD");
    }

    void keep_mapping() {
        verbshare_var* var = nullptr;
        call(verbshare_map_var(device_, 0, &var));
        require(mmap(nullptr, var->length, PROT_WRITE, MAP_SHARED, fd(),
                     static_cast<off_t>(var->mmap_offset)) == MAP_FAILED,
                "mmap failed");
        call(verbshare_unmap_var(var));
    }

    void register_memory() const {
        static std::array<char, 64> memory;
        require(ibv_reg_mr(device_->pd, memory.data(), memory.size(), 0) == nullptr, "no MR");
    }

    void leak_pds() const {
        while (ibv_alloc_pd(device_->context) != nullptr) {
        }
    }

    void steal_pages() const {
        while (uverbs::alloc_uar(fd(), uverbs::PageType::kNonCached)) {
        }
    }

    void destroy_newest(uverbs::Object type) const {
        std::array<uint32_t, 64> handles{};
        call(uverbs::list_handles(fd(), type, handles));
        call(uverbs::destroy(fd(), type, handles[0]));
    }

    void count_objects(uverbs::Object type) {
        std::array<uint32_t, 1024> handles{};
        const auto listed = uverbs::list_handles(fd(), type, handles);
        call(listed);
        answer_ = std::to_string(listed->size());
    }

    verbshare_lease* lease_ = nullptr;
    const verbshare_device* device_ = nullptr;
    std::string answer_;
    std::atomic<uint64_t> writes_ = 0;
    std::atomic<bool> traffic_failed_ = false;

    const std::map<std::string, std::function<void()>> commands_{
        {"open", [this] { open(); }},
        {"close", [this] { call(verbshare_close(lease_)); }},
        {"check", [this] { call(verbshare_check(device_)); }},
        {"write", [this] { require(!Writer(device_).write(42), "the write was lost"); }},
        {"count-tds", [this] { count_tds(); }},
        {"count-pds", [this] { count_objects(uverbs::Object::kPd); }},
        {"pd-number", [this] { answer_ = std::to_string(device_->pd_number); }},
        {"start-traffic", [this] { start_traffic(); }},
        {"traffic", [this] { report_traffic(); }},
        {"register", [this] { register_memory(); }},
        {"leave-objects", leave_objects},
        {"keep-fd", [this] { require(dup(fd()) < 0, "dup failed"); }},
        {"keep-mapping", [this] { keep_mapping(); }},
        {"steal-page", [this] { call(uverbs::alloc_uar(fd(), uverbs::PageType::kNonCached)); }},
        {"steal-pages", [this] { steal_pages(); }},
        {"leak-pds", [this] { leak_pds(); }},
        {"steal-var", [this] { call(uverbs::alloc_var(fd())); }},
        {"destroy-pd", [this] { destroy_newest(uverbs::Object::kPd); }},
        {"destroy-page", [this] { destroy_newest(uverbs::Object::kUar); }},
        {"destroy-var", [this] { destroy_newest(uverbs::Object::kVar); }},
    };
};

}  // namespace

int main() {
    Script script;
    for (std::string command; std::getline(std::cin, command);) {
        try {
            std::cout << script.perform(command) << std::endl;
        } catch (const std::runtime_error& error) {
            std::cout << "error " << error.what() << std::endl;
        }
    }
    _exit(0);  // the traffic's thread may be running
}
