#include "data_path.h"

#include <algorithm>

#include "sim/model/capabilities.h"
#include "sim/model/nic.h"

namespace model = verbshare::sim::model;

namespace {

class GuestRam : public model::Memory {
public:
    explicit GuestRam(uint8_t* bytes) : bytes_(bytes) {}

    bool read(uint64_t address, std::span<uint8_t> data) const override {
        std::copy_n(bytes_ + address, data.size(), data.begin());
        return true;
    }
    void write(uint64_t address, std::span<const uint8_t> data) const override {
        std::ranges::copy(data, bytes_ + address);
    }

private:
    uint8_t* bytes_;
};

std::vector<model::Nic*> all_nics;

}  // namespace

struct data_path : model::Host {
    data_path(device* owner, report_function* post, uint8_t* bar, model::Window ram)
        : owner(owner), post(post), bar(bar), nic(*this, std::move(ram)) {}

    uint8_t* doorbell_page(uint32_t page) override { return bar + page * model::kPageSize; }
    void report(const model::Event& event) override { post(owner, event.encode().data()); }

    device* owner;
    report_function* post;
    uint8_t* bar;
    model::Nic nic;
};

data_path* data_path_open(device* device, report_function* report, uint8_t* bar, uint8_t* ram,
                          size_t ram_size) {
    auto* path = new data_path(device, report, bar, {std::make_shared<GuestRam>(ram), 0, ram_size});
    all_nics.push_back(&path->nic);
    return path;
}

void data_path_clear(data_path* path) {
    path->nic.clear();
}

void data_path_advertise(unsigned type, uint8_t* caps, size_t size) {
    model::advertise(type, {caps, size});
}

void data_path_set_port(data_path* path, bool up, bool ether, uint16_t lid) {
    path->nic.port = {up, ether, lid, std::move(path->nic.port.addresses)};
}

void data_path_set_address(data_path* path, size_t index, const uint8_t* gid, bool roce_v2) {
    std::vector<model::Address>& table = path->nic.port.addresses;
    table.resize(std::max(table.size(), index + 1));
    std::copy_n(gid, table[index].gid.size(), table[index].gid.begin());
    table[index].roce_v2 = roce_v2;
}

uint8_t data_path_create(data_path* path, uint32_t id, const uint8_t* in, size_t in_size) {
    return static_cast<uint8_t>(path->nic.create(id, {in, in_size}));
}

uint8_t data_path_execute(data_path* path, const uint8_t* in, size_t in_size, uint8_t* out,
                          size_t out_size) {
    return static_cast<uint8_t>(path->nic.execute({in, in_size}, {out, out_size}));
}

bool data_paths_run() {
    return model::run_queues(all_nics);
}

uint64_t data_path_bytes_served(const data_path* path) {
    return path->nic.bytes_served;
}
