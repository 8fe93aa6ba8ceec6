// The part of LeaseBook that one agent copies out and the next copies in. Neither frees a page.

#include "agent/take_over/books.h"

#include <cstring>

#include "agent/grants/holds.h"
#include "agent/leases/lease_book.h"
#include "agent/leases/uverbs_nic.h"

namespace verbshare {
namespace {

uint32_t add_fd(std::vector<int>& fds, int fd) {
    fds.push_back(fd);
    return fds.size() - 1;
}

std::string pack_pages(std::span<const wire::Page> pages) {
    return {reinterpret_cast<const char*>(pages.data()), pages.size_bytes()};
}

std::vector<wire::Page> unpack_pages(const std::string& bytes) {
    std::vector<wire::Page> pages(bytes.size() / sizeof(wire::Page));
    if (!pages.empty()) memcpy(pages.data(), bytes.data(), pages.size() * sizeof(wire::Page));
    return pages;
}

void describe_stock(const Stock& stock, pb::Book::Stock& out, std::vector<int>& fds) {
    out.set_context_fd(add_fd(fds, stock.context()->fd()));
    pb::Book::Limits& limits = *out.mutable_limits();
    limits.set_bar_bytes(stock.limits().bar_bytes);
    limits.set_page_bytes(stock.limits().page_bytes);
    limits.set_var_count(stock.limits().var_count);
    limits.set_var_stride(stock.limits().var_stride);
    limits.set_var_offset(stock.limits().var_offset);
    limits.set_blueflame(stock.limits().blueflame);
    limits.set_first_page(stock.limits().first_page);
    out.mutable_pages()->Assign(stock.pages().begin(), stock.pages().end());
    for (const auto& [page, handles] : stock.vars()) {
        for (const uint32_t handle : handles) {
            pb::Book::Stock::Var& var = *out.add_vars();
            var.set_page(page);
            var.set_handle(handle);
        }
    }
}

Stock stock_from(const pb::Book::Stock& sent, ContextPtr context) {
    const pb::Book::Limits& limits = sent.limits();
    Stock stock(std::move(context), {.bar_bytes = limits.bar_bytes(),
                                     .page_bytes = limits.page_bytes(),
                                     .var_count = limits.var_count(),
                                     .var_stride = limits.var_stride(),
                                     .var_offset = limits.var_offset(),
                                     .blueflame = limits.blueflame(),
                                     .first_page = limits.first_page()});
    for (const uint32_t handle : sent.pages()) {
        stock.note_page(handle);
    }
    for (const pb::Book::Stock::Var& var : sent.vars()) {
        stock.note_var(var.page(), var.handle());
    }
    return stock;
}

// None if one of them has ended since, or cannot be read.
Grants grants_from(const pb::Book::Lease& sent, const Grants& known) {
    Grants grants;
    for (const pb::Book::Lease::Grant& named : sent.grants()) {
        const auto found = std::ranges::find_if(known, [&](const GrantPtr& grant) {
            return grant->name == named.name() && grant->resource == named.resource();
        });
        if (found == known.end()) return {};
        grants.push_back(*found);
    }
    return grants;
}

bool had_record_put_back(const GrantPtr& grant) {
    const RecordFiles::Files records = grant->records.all();
    return std::any_of(records.begin(), records.end() - 1,
                       [](const auto& removed) { return has_holds(*removed); });
}

}  // namespace

void LeaseBook::describe(pb::Book& book, std::vector<int>& fds) const {
    book.set_address(address());
    book.set_node(label_.node);
    if (stock_) describe_stock(*stock_, *book.mutable_stock(), fds);
    pb::Book::Reservation& reserved = *book.mutable_reservation();
    reserved.set_td_units(reservation_.td_units);
    reserved.set_var_units(reservation_.var_units);
    reserved.set_shared_pages(reservation_.shared_pages);
    reserved.mutable_surplus()->Assign(reservation_.surplus.begin(), reservation_.surplus.end());
    reserved.set_bundles(reservation_.bundles.count);
    reserved.set_bundle_td_units(reservation_.bundles.td_units);
    reserved.set_bundle_var_units(reservation_.bundles.var_units);

    for (const Entry& lease : leases_) {
        const Contents& contents = lease.contents;
        // An agent that cannot see a lease's holds would destroy its queues.
        if (!contents.context || std::ranges::any_of(lease.request.grants, had_record_put_back))
            continue;
        pb::Book::Lease& out = *book.add_leases();
        out.set_id(lease.id);
        out.set_state(lease.state == LeaseState::kReady  ? pb::Book::Lease::READY
                      : lease.state == LeaseState::kOpen ? pb::Book::Lease::OPEN
                                                         : pb::Book::Lease::EMPTYING);
        out.set_since_nanos(lease.since.time_since_epoch().count());
        if (lease.has_finding(kOverUse))
            out.set_over_use_since_nanos(lease.over_use_since.time_since_epoch().count());
        for (const GrantPtr& grant : lease.request.grants) {
            pb::Book::Lease::Grant& named = *out.add_grants();
            named.set_name(grant->name);
            named.set_resource(grant->resource);
        }
        out.set_context_fd(add_fd(fds, contents.context->fd()));
        out.set_pd_handle(contents.pd.handle);
        out.set_pd_number(contents.pd.number);
        if (contents.shared_page) out.set_shared_page(pack_pages({&*contents.shared_page, 1}));
        out.set_pages(pack_pages(contents.pages));
        out.set_vars(pack_pages(contents.vars));
        if (lease.state != LeaseState::kOpen) continue;
        out.set_table_fd(add_fd(fds, lease.table->get()));
        if (lease.owners.file()) out.set_owners_fd(add_fd(fds, lease.owners.file()->get()));
        out.set_has_unrecorded_holder(lease.owners.has_unrecorded_holder());
    }
}

// The last agent's reservation stands until this one's is known, so the stock does not shrink.
void LeaseBook::inherit(ReceivedBook& received, UverbsNic& nic, const Grants& grants) {
    const pb::Book& book = received.book;
    const pb::Book::Reservation& reserved = book.reservation();
    reservation_ = {reserved.td_units(),
                    reserved.var_units(),
                    reserved.shared_pages(),
                    {reserved.surplus().begin(), reserved.surplus().end()},
                    {reserved.bundles(), reserved.bundle_td_units(), reserved.bundle_var_units()}};
    if (book.has_stock()) {
        stock_ = stock_from(book.stock(), nic.wrap(received.take_fd(book.stock().context_fd())));
        blueflame_ = stock_->limits().blueflame;
    }

    for (const pb::Book::Lease& sent : book.leases()) {
        Entry& lease = leases_.emplace_back();
        lease.id = sent.id();
        lease.state = sent.state() == pb::Book::Lease::READY  ? LeaseState::kReady
                      : sent.state() == pb::Book::Lease::OPEN ? LeaseState::kOpen
                                                              : LeaseState::kEmptying;
        lease.since = Clock::time_point(Clock::duration(sent.since_nanos()));
        lease.over_use_since = Clock::time_point(Clock::duration(sent.over_use_since_nanos()));
        if (sent.has_over_use_since_nanos()) lease.audit.findings = {kOverUse};
        lease.request = request_on(address(), grants_from(sent, grants));
        lease.contents = {.context = nic.wrap(received.take_fd(sent.context_fd())),
                          .pd = {sent.pd_handle(), sent.pd_number()},
                          .pages = unpack_pages(sent.pages()),
                          .vars = unpack_pages(sent.vars())};
        for (const wire::Page& page : unpack_pages(sent.shared_page())) {
            lease.contents.shared_page = page;
        }
        if (lease.state == LeaseState::kReady) continue;

        auto witness = lease.contents.context->witness();
        Result<> whole = witness ? Result<>() : witness.error();
        if (witness) lease.has_ended = std::move(*witness);
        if (lease.state == LeaseState::kOpen)
            lease.table = std::make_shared<Fd>(received.take_fd(sent.table_fd()));
        if (whole && sent.has_owners_fd())
            whole = lease.owners.take_back(received.take_fd(sent.owners_fd()).get());
        if (whole && sent.has_unrecorded_holder()) whole = lease.owners.admit(false);
        // Its holders will hand it back, unless a reset has ended it.
        if (!whole || (lease.state == LeaseState::kOpen && lease.request.grants.empty()))
            leases_.pop_back();
    }
    for (auto next = leases_.begin(); next != leases_.end();) {
        if (Entry& lease = *next++; lease.request.grants.empty()) drop_ready(lease);
    }
    audit_leases(Clock::now(), [] { return false; });
}

}  // namespace verbshare
