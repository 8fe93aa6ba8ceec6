#include "tests/model/bare_agent.h"

#include "tests/support/checks.h"

namespace verbshare::test {

Result<Done> without_waiting(Outcome outcome) {
    if (const MustWait* wait = std::get_if<MustWait>(&outcome)) return wait->why.with_code(EAGAIN);
    if (const Error* error = std::get_if<Error>(&outcome)) return *error;
    return std::get<Done>(std::move(outcome));
}

BareAgent::BareAgent(const StateDir& state, FakeDevices& devices)
    : grants_(state, must(Inotify::create())) {
    mend_directory();
    for (auto& [address, device] : devices) {
        Books& books = books_.try_emplace(address, address, device).first->second;
        books.book.recover(grants_.all());
        books.open_stock();
    }
}

void BareAgent::Books::open_stock() {
    if (paused || book.report().stocked) return;
    auto context = device.nic.create_context();
    if (!context) return;
    stock = *context;
    book.open_stock(std::move(*context), device.nic.limits());
    book.reserve({device.capacity.td_units,
                  device.capacity.var_units,
                  device.capacity.shared_pages,
                  {},
                  device.capacity.bundles});
}

Result<> BareAgent::prestart(const std::vector<std::string>& names) {
    grants_.catch_up();
    Grants grants;
    for (const std::string& name : names) {
        if (!grants.emplace_back(grants_.find(name))) return fail(ENOENT, "the grant was deleted");
        GrantStore::note_start(*grants.back());
    }
    for (const std::string& address : addresses_of(grants)) {
        const auto ready =
            without_waiting(prepare_lease(books_.at(address).book, request_on(address, grants)));
        if (!ready) return ready.error();
    }
    return {};
}

void BareAgent::note_use(const pb::UseRequest& uses) {
    grants_.catch_up();
    grants_.note_use(uses);
}

Result<std::vector<Credential>> BareAgent::identify(const Holding& holding) {
    grants_.catch_up();
    std::vector<Credential> credentials;
    for (const auto& [directory, record] : holding.records) {
        GrantPtr grant = grants_.with_record(record.get());
        if (!grant) return fail(EACCES, "the grant was deleted");
        credentials.push_back({std::move(grant), record.get()});
    }
    return credentials;
}

Result<> BareAgent::open(Holding& holding) {
    const auto credentials = identify(holding);
    if (!credentials) return credentials.error();
    const Grants grants = grants_of(*credentials);
    for (const GrantPtr& grant : grants) {
        GrantStore::note_open(*grant);
    }
    LeaseBudget budget;
    for (const std::string& address : addresses_of(grants)) {
        const auto done = without_waiting(
            open_lease(books_.at(address).book, request_on(address, grants), *credentials, budget));
        if (!done) return done.error();
        holding.devices[address] = done->lease.value_or(OpenedLease());
    }
    return {};
}

Result<> BareAgent::hand_back(const Holding& holding) {
    const auto credentials = identify(holding);
    if (!credentials) return credentials.error();
    for (const auto& [address, lease] : holding.devices) {
        const auto alive = lease.context->query_pd(0);
        const auto context =
            alive.code() == EIO ? alive.error() : Result<ContextPtr>(lease.context);
        const int table = lease.table->get();
        const auto done = without_waiting(
            hand_back_lease(books_.at(address).book, request_on(address, grants_of(*credentials)),
                            *credentials, context, must(wire::Table::read(table)), table));
        if (!done) return done.error();
    }
    return {};
}

void BareAgent::upkeep(const LeaseBook::Interrupt& interrupt) {
    grants_.catch_up();
    grants_.retire();
    for (auto& [address, books] : books_) {
        books.book.settle(interrupt);
        books.book.audit_leases(Clock::time_point::max(), interrupt);
        books.open_stock();
    }
}

void BareAgent::mend_directory() {
    must(grants_.rescan());
    for (const GrantPtr& grant : grants_.all()) {
        must(grants_.mend(grant));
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
