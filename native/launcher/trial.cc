#include "native/launcher/trial.h"

#include <sys/resource.h>
#include <unistd.h>

#include <memory>

#include "native/launcher/open_lease.h"
#include "native/lease/memlock.h"

namespace verbshare::launcher {
namespace {

constexpr int kTimeoutSeconds = 20;
constexpr int kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

template <typename Object>
using Verb = std::unique_ptr<Object, int (*)(Object*)>;

struct Memory {
    std::array<uint8_t, kTrialBytes> source;
    std::array<uint8_t, kTrialBytes> target;
};

Error failure(const verbshare_device& device, const char* verb, int code) {
    if (verbshare_check(&device) != 0) return last_error(-EIO);
    return lease::explain_memlock(
        fail(code, verb, " on ", device.name, ": ", describe_errno(code)));
}

int connect_to_itself(ibv_qp* qp, const Port& port) {
    ibv_qp_attr attr{};
    attr.port_num = attr.ah_attr.port_num = port.number();
    attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    attr.path_mtu = port.attributes().active_mtu;
    attr.dest_qp_num = qp->qp_num;
    attr.timeout = 16;  // a quarter of a second
    attr.retry_cnt = 7;
    attr.ah_attr.dlid = port.attributes().lid;
    const bool needs_gid = port.roce() || (port.attributes().flags & IBV_QPF_GRH_REQUIRED) != 0;
    if (const Gid* gid = port.best_gid(); needs_gid && gid != nullptr) {
        attr.ah_attr.is_global = 1;
        attr.ah_attr.grh.dgid = gid->entry.gid;
        attr.ah_attr.grh.sgid_index = gid->entry.gid_index;
        attr.ah_attr.grh.hop_limit = 1;
    }
    const auto enter = [&](ibv_qp_state state, int fields) {
        attr.qp_state = state;
        return ibv_modify_qp(qp, &attr, IBV_QP_STATE | fields);
    };
    int code = enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (code != 0) return code;
    code = enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (code != 0) return code;
    return enter(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                  IBV_QP_MAX_QP_RD_ATOMIC);
}

int post_write(ibv_qp* qp, const ibv_mr& mr, Memory& memory) {
    ibv_sge source{reinterpret_cast<uintptr_t>(memory.source.data()), kTrialBytes, mr.lkey};
    ibv_send_wr request{.sg_list = &source,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_SIGNALED};
    request.wr.rdma = {reinterpret_cast<uintptr_t>(memory.target.data()), mr.rkey};
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(qp, &request, &refused);
}

// Null if the write succeeded.
const char* await_write(ibv_cq* cq) {
    for (int waited_ms = 0; waited_ms < kTimeoutSeconds * 1000; ++waited_ms) {
        ibv_wc completion{};
        const int found = ibv_poll_cq(cq, 1, &completion);
        if (found < 0) return "its CQ failed";
        if (found > 0) {
            return completion.status == IBV_WC_SUCCESS ? nullptr
                                                       : ibv_wc_status_str(completion.status);
        }
        usleep(1000);
    }
    return "it never completed";
}

}  // namespace

Result<> try_rdma_write(const verbshare_device& device, const Port& port) {
    alignas(4096) Memory memory{};
    for (size_t index = 0; index < kTrialBytes; ++index) {
        memory.source[index] = index % 251 + 1;
    }
    const Verb<ibv_mr> mr(ibv_reg_mr(device.pd, &memory, sizeof memory, kWritable), ibv_dereg_mr);
    if (!mr) return failure(device, "ibv_reg_mr", errno);
    const Verb<ibv_cq> cq(ibv_create_cq(device.context, 1, nullptr, nullptr, 0), ibv_destroy_cq);
    if (!cq) return failure(device, "ibv_create_cq", errno);
    ibv_qp_init_attr wanted{.send_cq = cq.get(),
                            .recv_cq = cq.get(),
                            .cap = {.max_send_wr = 1, .max_send_sge = 1},
                            .qp_type = IBV_QPT_RC};
    const Verb<ibv_qp> qp(ibv_create_qp(device.pd, &wanted), ibv_destroy_qp);
    if (!qp) return failure(device, "ibv_create_qp", errno);
    if (const int code = connect_to_itself(qp.get(), port); code != 0) {
        const Error error = failure(device, "ibv_modify_qp", code);
        // Where sysfs did not tell that the driver refuses the GID.
        return port.roce() && error.code == ENODEV ? error.with_fix(kRefusedGidsFix) : error;
    }
    if (const int code = post_write(qp.get(), *mr, memory); code != 0) {
        return failure(device, "ibv_post_send", code);
    }
    const char* trouble = await_write(cq.get());
    if (trouble == nullptr && memory.target != memory.source) trouble = "other bytes arrived";
    if (trouble == nullptr) return {};
    if (verbshare_check(&device) != 0) return last_error(-EIO);
    return fail(EIO, "an RDMA write from ", device.name, " port ", port.number(),
                " to itself failed: ", trouble)
        .with_fix("see dmesg and verbsharectl doctor on the node");
}

// With the limit lowered for a moment, one byte is past it.
bool pins_past_limit(const verbshare_device& device) {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    const rlimit none{0, limit.rlim_max};
    if (setrlimit(RLIMIT_MEMLOCK, &none) != 0) return false;
    char byte = 0;
    const Verb<ibv_mr> mr(ibv_reg_mr(device.pd, &byte, 1, kWritable), ibv_dereg_mr);
    setrlimit(RLIMIT_MEMLOCK, &limit);
    return mr != nullptr;
}

}  // namespace verbshare::launcher
