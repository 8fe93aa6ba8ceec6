// Commands that no rig carries out, laid out as rdma-core lays them out.
#include "uverbs/effect.h"

#include <gtest/gtest.h>

#include <cstring>

namespace verbshare::uverbs {
namespace {

using enum Effect::Kind;

class Ioctl {
public:
    Ioctl(uint16_t object, uint16_t method, std::initializer_list<ib_uverbs_attr> attributes) {
        header().object_id = object;
        header().method_id = method;
        header().num_attrs = attributes.size();
        memcpy(header().attrs, attributes.begin(), attributes.size() * sizeof(ib_uverbs_attr));
    }
    Ioctl(uint32_t number, const ib_uverbs_attr& attribute)
        : Ioctl(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE,
                {{.attr_id = UVERBS_ATTR_WRITE_CMD, .len = 8, .data = number}, attribute}) {}

    std::tuple<Effect::Kind, Object, uint32_t, bool> effect() {
        const Effect found = Effect::of(header());
        return {found.kind, found.type, found.kind != kNone ? found.handle() : 0, found.is_memory};
    }

private:
    ib_uverbs_ioctl_hdr& header() { return *reinterpret_cast<ib_uverbs_ioctl_hdr*>(words_.data()); }

    std::array<uint64_t, 16> words_{};
};

ib_uverbs_attr pointing_at(uint16_t id, const void* value, uint16_t size) {
    return {.attr_id = id, .len = size, .data = reinterpret_cast<uintptr_t>(value)};
}

TEST(Effect, ADmaBufMrIsAnMrLikeAnyOther) {
    EXPECT_EQ(Ioctl(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR,
                    {{.attr_id = UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, .data = 3},
                     {.attr_id = UVERBS_ATTR_REG_DMABUF_MR_HANDLE, .data = 7}})
                  .effect(),
              std::tuple(kCreate, Object::kMr, 7, true));
}

TEST(Effect, ADriversMethodOnACommonObjectHasItsOwnAttributes) {
    EXPECT_EQ(Ioctl(UVERBS_OBJECT_FLOW, MLX5_IB_METHOD_DESTROY_FLOW,
                    {{.attr_id = MLX5_IB_ATTR_DESTROY_FLOW_HANDLE, .data = 9}})
                  .effect(),
              std::tuple(kDestroy, Object::kFlow, 9, false));
    EXPECT_EQ(Ioctl(UVERBS_OBJECT_DM, MLX5_IB_METHOD_DM_QUERY,
                    {{.attr_id = MLX5_IB_ATTR_QUERY_DM_REQ_HANDLE, .data = 4}})
                  .effect(),
              std::tuple(kImport, Object::kDm, 4, false));
}

TEST(Effect, AWriteCommandsHandleIsInItsResponseOrItsRequest) {
    const ib_uverbs_ex_create_wq_resp made{.comp_mask = 1, .response_length = 2, .wq_handle = 5};
    EXPECT_EQ(Ioctl(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_WQ,
                    pointing_at(UVERBS_ATTR_CORE_OUT, &made, sizeof made))
                  .effect(),
              std::tuple(kCreate, Object::kWq, 5, false));
    const ib_uverbs_destroy_srq request{.response = 1, .srq_handle = 6};
    EXPECT_EQ(Ioctl(IB_USER_VERBS_CMD_DESTROY_SRQ,
                    pointing_at(UVERBS_ATTR_CORE_IN, &request, sizeof request))
                  .effect(),
              std::tuple(kDestroy, Object::kSrq, 6, false));
    // A request of 8 bytes or fewer is in the attribute itself.
    ib_uverbs_attr inlined{.attr_id = UVERBS_ATTR_CORE_IN, .len = 4};
    memcpy(&inlined.data, &request.srq_handle, 4);
    EXPECT_EQ(Ioctl(IB_USER_VERBS_CMD_DEALLOC_MW, inlined).effect(),
              std::tuple(kDestroy, Object::kMw, 6, false));
}

TEST(Effect, AMalformedCommandHasNone) {
    for (Ioctl command :
         {Ioctl(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, {}), Ioctl(0x7777, 0, {{}}),
          Ioctl(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, {}),
          Ioctl(IB_USER_VERBS_CMD_REG_MR, {.attr_id = UVERBS_ATTR_CORE_OUT, .len = 12}),
          Ioctl(IB_USER_VERBS_CMD_ATTACH_MCAST, {.attr_id = UVERBS_ATTR_CORE_IN, .len = 8})}) {
        EXPECT_EQ(std::get<0>(command.effect()), kNone);
    }
}

}  // namespace
}  // namespace verbshare::uverbs
