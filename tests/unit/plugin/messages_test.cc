#include "plugin/kubelet/messages.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "plugin/allocation/inventory.h"

namespace verbshare::plugin {
namespace {

template <typename Message>
Message from_text(const std::string& text) {
    Message message;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
    return message;
}

TEST(Listing, AListHasEachUnitsHealthAndNumaNode) {
    auto inventory = from_text<pb::Inventory>(R"(resources { name: "rdma/a"
        offers { address: "a" units: 2 unhealthy: 1 numa_node: 0 }
        offers { address: "b" units: 1 numa_node: -1 } })");
    EXPECT_EQ(list_units(inventory, "rdma/a").ShortDebugString(),
              R"(devices { ID: "a-td-0" health: "Healthy" topology { nodes { } } } )"
              R"(devices { ID: "a-td-1" health: "Unhealthy" topology { nodes { } } } )"
              R"(devices { ID: "b-td-0" health: "Healthy" })");
    EXPECT_EQ(list_units(inventory, "rdma/gone").devices_size(), 0);
    inventory.set_broken("the disk is full");
    const auto broken = list_units(inventory, "rdma/a");
    EXPECT_EQ(broken.devices_size(), 3);
    for (const v1beta1::Device& device : broken.devices()) {
        EXPECT_EQ(device.health(), "Unhealthy");
    }
}

TEST(Listing, ACutListFitsAndHasTheSameUnitsWhateverTheirHealth) {
    pb::Inventory inventory;
    pb::Resource& resource = *inventory.add_resources();
    resource.set_name("rdma/a");
    for (const char last : {'a', 'b', 'c', 'd', 'e'}) {
        pb::Offer& offer = *resource.add_offers();
        offer.set_address(std::string(50, 'x') + last);
        offer.set_units(kMaxUnitsPerDevice);
    }
    const auto healthy = list_units(inventory, "rdma/a");
    inventory.set_broken("the disk is full");
    const auto unhealthy = list_units(inventory, "rdma/a");
    EXPECT_LE(unhealthy.ByteSizeLong(), kMaxListSize);
    EXPECT_GT(unhealthy.ByteSizeLong(), kMaxListSize - 100);
    EXPECT_EQ(healthy.devices_size(), unhealthy.devices_size());
}

TEST(Inventory, UnsafeNamesAndUnknownKindsAreRefused) {
    for (const char* text : {
             R"(pod_files: "..")",
             R"(pod_files: "a/b")",
             R"(resources { name: "mlx5-td" })",
             R"(resources { name: "rdma/.." })",
             R"(resources { name: "rdma/a" kind: 3 })",
             R"(resources { name: "rdma/a" kind: UNIT_KIND_BUNDLE offers { address: "a" } })",
             R"(resources { name: "rdma/a" bundle { devices { node: "../mem" } } })",
             R"(resources { name: "rdma/a/b" })",
             R"(resources { name: "rdma/a" } resources { name: "rdma/a" })",
             R"(resources { name: "rdma/a" offers { address: "../x" } })",
             R"(resources { name: "rdma/a" offers { address: "a" node: "../mem" } })",
             R"(resources { name: "rdma/a" offers { address: "a" units: 16385 } })",
             R"(resources { name: "rdma/a" offers { address: "a" } offers { address: "a" } })",
         }) {
        EXPECT_EQ(check_inventory(from_text<pb::Inventory>(text)).code(), EINVAL) << text;
    }
    EXPECT_TRUE(check_inventory(from_text<pb::Inventory>(R"(
        pod_files: "0.1.0+a1" resources { name: "example.com/a_b.c-td"
        offers { address: "0000:3b:00.0" node: "uverbs12" units: 16384 } offers { address: "b" } })")));
}

TEST(Inventory, APerDeviceResourcesSiblingIsOnItsDevice) {
    const auto inventory = from_text<pb::Inventory>(R"(
        resources { name: "rdma/p-0-td" pool: "p" offers { address: "a" } }
        resources { name: "rdma/p-1-td" pool: "p" offers { address: "b" } }
        resources { name: "rdma/p-1-var" pool: "p" kind: UNIT_KIND_VAR offers { address: "b" } })");
    EXPECT_EQ(find_sibling(inventory, inventory.resources(0)), nullptr);
    EXPECT_EQ(find_sibling(inventory, inventory.resources(1)), &inventory.resources(2));
}

TEST(Owners, OnlyOurUnitsCountHoweverTheKubeletGroupsThem) {
    const auto list = from_text<v1::ListPodResourcesResponse>(R"(
        pod_resources { name: "web" containers { name: "nginx" } }
        pod_resources { name: "kv-0" namespace: "store" containers {
            name: "kv"
            devices { resource_name: "rdma/mlx5-td" device_ids: "a-td-10" }
            devices { resource_name: "example.com/gpu" device_ids: "GPU-1" device_ids: "a-td-3" }
            devices { resource_name: "rdma/mlx5-td" device_ids: "a-td-2" device_ids: "a-td-10" }
            devices { resource_name: "rdma/mlx5-var" device_ids: "a-var-0" } } })");
    const Owners owners = owners_in(list, {});
    EXPECT_EQ(owners.pods_without_units, (PodNames{{"", "web"}}));
    ASSERT_EQ(owners.containers.size(), 1);
    EXPECT_EQ(owners.containers[0].container.ShortDebugString(),
              R"(namespace: "store" pod: "kv-0" name: "kv")");
    EXPECT_EQ(owners.containers[0].units.size(), 2);
    const Unit two{"a", pb::UNIT_KIND_TD, 2};
    const Unit ten{"a", pb::UNIT_KIND_TD, 10};
    EXPECT_EQ(find_owner(owners, "rdma/mlx5-td", {two, ten}), owners.containers.data());
    EXPECT_EQ(find_owner(owners, "rdma/mlx5-td", {two}), nullptr);
}

// The bytes follow the field numbers of the kubelet's own files, so a renumbered field fails here.
TEST(KubeletApi, MessagesHaveTheKubeletsEncoding) {
    using namespace std::string_literals;
    const auto bytes = []<typename Message>(const Message&, const std::string& text) {
        return from_text<Message>(text).SerializeAsString();
    };
    EXPECT_EQ(bytes(v1beta1::RegisterRequest(), R"(version: "v" endpoint: "e" resource_name: "r"
                    options { pre_start_required: true })"),
              "\n\1v\22\1e\32\1r\"\2\10\1"s);
    EXPECT_EQ(bytes(v1beta1::DevicePluginOptions(), "get_preferred_allocation_available: true"),
              "\20\1"s);
    EXPECT_EQ(bytes(v1beta1::ListAndWatchResponse(),
                    R"(devices { ID: "i" health: "h" topology { nodes { ID: 1 } } })"),
              "\n\14\n\1i\22\1h\32\4\n\2\10\1"s);
    EXPECT_EQ(bytes(v1beta1::PreferredAllocationRequest(),
                    R"(container_requests { available_deviceIDs: "a"
                    must_include_deviceIDs: "r" allocation_size: 2 })"),
              "\n\10\n\1a\22\1r\30\2"s);
    EXPECT_EQ(
        bytes(v1beta1::PreferredAllocationResponse(), R"(container_responses { deviceIDs: "i" })"),
        "\n\3\n\1i"s);
    EXPECT_EQ(bytes(v1beta1::AllocateRequest(), R"(container_requests { devices_ids: "i" })"),
              "\n\3\n\1i"s);
    EXPECT_EQ(
        bytes(v1beta1::AllocateResponse(), R"(container_responses { envs { key: "k" value: "v" }
                    mounts { container_path: "c" host_path: "h" read_only: true }
                    devices { container_path: "c" host_path: "h" permissions: "p" } })"),
        "\n\35\n\6\n\1k\22\1v\22\10\n\1c\22\1h\30\1\32\11\n\1c\22\1h\32\1p"s);
    EXPECT_EQ(bytes(v1::ListPodResourcesResponse(), R"(pod_resources { name: "p" namespace: "n"
                    containers { name: "c" devices { resource_name: "r" device_ids: "i" } } })"),
              "\n\23\n\1p\22\1n\32\13\n\1c\22\6\n\1r\22\1i"s);
}

}  // namespace
}  // namespace verbshare::plugin
