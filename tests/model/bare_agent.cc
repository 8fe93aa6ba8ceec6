#include "tests/model/bare_agent.h"

#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

std::vector<GrantPtr> grants_of(const std::vector<Credential>& credentials) {
    std::vector<GrantPtr> grants;
    grants.reserve(credentials.size());
    for (const Credential& credential : credentials) {
        grants.push_back(credential.grant);
    }
    return grants;
}

}  // namespace

BareAgent::BareAgent(const StateDir& state, FakeDevices& devices)
    : grants_(state, must(Inotify::create()),
              {.added = [](const GrantPtr&) {},
               .removed = [this](const GrantPtr& grant) { release(grant); }}) {
    must(grants_.open());
    for (auto& [address, device] : devices) {
        Books& books = books_.try_emplace(address, address, device).first->second;
        books.book.recover(grants_.book().all());
        books.open_stock();
    }
}

void BareAgent::Books::open_stock() {
    if (paused || book.report().stocked) return;
    auto context = device.nic.create_context();
    if (!context) return;
    stock = *context;
    book.open_stock(std::move(*context), device.nic.limits());
    book.reserve({.capacity = device.capacity});
}

Result<> BareAgent::prestart(const std::vector<Share>& units, const std::vector<Share>& linked,
                             WallTime now) {
    grants_.catch_up();
    const auto grants = grants_.book().start(units, linked, now);
    if (!grants) return grants.error();
    for (const std::string& address : addresses_of(*grants)) {
        if (auto ready = books_.at(address).book.prepare(claim_on(address, *grants)); !ready) {
            return ready;
        }
    }
    return {};
}

void BareAgent::set_owners(const pb::OwnersRequest& owners) {
    grants_.catch_up();
    for (const GrantPtr& grant : must(grants_.book().set_owners(owners))) {
        release(grant);
    }
}

void BareAgent::release(const GrantPtr& grant) {
    for (const Share& share : grant->shares) {
        books_.at(share.address).book.release(grant);
    }
}

Result<std::vector<Credential>> BareAgent::identify(const Holding& holding) {
    grants_.catch_up();
    const std::vector<GrantPtr> known = grants_.book().all();
    std::vector<Credential> credentials;
    for (const auto& [directory, record] : holding.records) {
        const auto grant = std::ranges::find(known, directory, &Grant::directory);
        if (grant == known.end()) return fail(EACCES, "the grant was deleted");
        credentials.push_back({*grant, record.get()});
    }
    return credentials;
}

Result<> BareAgent::open(Holding& holding) {
    const auto credentials = identify(holding);
    if (!credentials) return credentials.error();
    const std::vector<GrantPtr> grants = grants_of(*credentials);
    bool may_create = true;
    for (const GrantPtr& grant : grants) {
        may_create = may_create && !grants_.book().is_superseded(grant);
        grants_.book().note_open(grant);
    }
    for (const std::string& address : addresses_of(grants)) {
        auto handout =
            books_.at(address).book.open(claim_on(address, grants), *credentials, may_create);
        if (!handout) return handout.error();
        holding.devices[address] = std::move(*handout);
    }
    return {};
}

Result<> BareAgent::hand_back(const Holding& holding) {
    const auto credentials = identify(holding);
    if (!credentials) return credentials.error();
    for (const auto& [address, handout] : holding.devices) {
        if (handout.context->query_pd(0).code() == EIO) {
            for (const Credential& credential : *credentials) {
                if (credential.grant->share_on(address) != nullptr)
                    remove_holds(credential, address);
            }
            continue;
        }
        const int table = handout.table->get();
        auto adopted = books_.at(address).book.hand_back(claim_on(address, grants_of(*credentials)),
                                                         handout.context,
                                                         must(wire::Table::read(table)), table);
        if (!adopted) return adopted;
    }
    return {};
}

void BareAgent::upkeep() {
    grants_.catch_up();
    grants_.retire();
    for (auto& [address, books] : books_) {
        books.book.settle();
        books.book.audit_open_leases();
        books.open_stock();
    }
}

void BareAgent::notice_reset(const std::string& address) {
    Books& books = books_.at(address);
    books.book.forget_all();
    books.open_stock();
}

void BareAgent::set_paused(const std::string& address, bool paused) {
    Books& books = books_.at(address);
    books.paused = paused;
    paused ? books.book.close_stock() : books.open_stock();
}

std::shared_ptr<FakeContext> BareAgent::stock(const std::string& address) const {
    return std::static_pointer_cast<FakeContext>(books_.at(address).stock.lock());
}

}  // namespace verbshare::test
