// When a process's objects end, and which never do.

#include <fstream>
#include <random>

#include "tests/owners/verbs_process.h"

namespace verbshare::test {
namespace {

using Ending = OwnersTest;
using uverbs::Object;

// In the whole machine, so it means something only in the VM.
int64_t pinned_mib() {
    std::ifstream file("/proc/vmstat");
    const Counts counts = parse_counts({std::istreambuf_iterator<char>(file), {}});
    return (counts.at("nr_foll_pin_acquired") - counts.at("nr_foll_pin_released")) * getpagesize() /
           (1 << 20);
}

TEST_F(Ending, AKilledWorkersMemoryIsUnpinnedAndItsKeyStopsWorking) {
    VerbsProcess peer = start();
    const int peers_pd = peer.make("pd", peer.make("context"));
    const int source = peer.make("mr", peers_pd);
    const int peers_queue = peer.make("queue", peers_pd);
    const Counts before = contents();
    const int64_t pinned = on_real_driver() ? pinned_mib() : 0;
    for (int round = 0; round < 5; ++round) {
        VerbsProcess worker = start();
        const int context = worker.make("context");
        make_one_of_each(worker, context);
        const int pd = worker.make("pd", context);
        const int queue = worker.make("queue", pd);
        const std::string target = worker.does("address-and-key", worker.make("mr", pd, 6));
        worker.does("connect", queue, peer.does("qp-number", peers_queue));
        peer.does("connect", peers_queue, worker.does("qp-number", queue));
        ASSERT_EQ(peer.ask("write", peers_queue, source, target), "ok");
        ASSERT_TRUE(!on_real_driver() || pinned_mib() >= pinned + 6);

        worker.kill();
        ASSERT_TRUE(comes_to_hold(before));
        EXPECT_TRUE(!on_real_driver() || eventually([&] { return pinned_mib() <= pinned + 1; }));
        // Only once, since it takes all the QP's retries.
        if (round == 4) {
            EXPECT_EQ(peer.ask("write", peers_queue, source, target), "ECOMM");
        }
    }
}

TEST_F(Ending, AKilledWorkersDmaBufIsFreed) {
    if (!on_real_driver()) GTEST_SKIP() << "the simulator has no dma-bufs";
    const auto dma_bufs = [] { return must(read_file("/sys/kernel/debug/dma_buf/bufinfo", 8192)); };
    mount("", "/sys/kernel/debug", "debugfs", 0, nullptr);
    VerbsProcess worker = start();
    worker.make("dma-buf-umem", worker.make("context"));
    node->agent().stop();
    worker.kill();
    EXPECT_TRUE(contains(dma_bufs(), "Total 1 objects"));
    node->start_agent();
    EXPECT_TRUE(eventually([&] { return contains(dma_bufs(), "Total 0 objects"); }));
}

TEST_F(Ending, ClosingTheDeviceEndsItsObjectsAtOnceAndNoOthers) {
    VerbsProcess process = start();
    make_one_of_each(process, process.make("context"));
    const Counts before = contents();
    const std::string pinned = process.status("VmPin");
    node->agent().stop();
    for (int round = 0; round < 10; ++round) {
        const int context = process.make("context");
        process.make("mr", process.make("pd", context), 4);
        make_one_of_each(process, context);
        process.does("end", context);
        ASSERT_EQ(contents(), before);
        EXPECT_EQ(process.status("VmPin"), pinned);
    }
}

TEST_F(Ending, ObjectsLastUntilTheLastForkOfTheirContextHasEnded) {
    VerbsProcess parent = start();
    const int context = parent.make("context");
    make_one_of_each(parent, context);
    VerbsProcess closing = parent.fork();
    VerbsProcess execing = parent.fork();
    VerbsProcess last = parent.fork();
    closing.make("queue", closing.make("pd", context));
    const Counts full = contents();

    closing.does("end", context);
    execing.does("exec");
    parent.kill();
    ASSERT_TRUE(eventually([&] { return is_swept(); }));
    EXPECT_EQ(contents(), full);
    last.kill();
    EXPECT_TRUE(comes_to_hold(empty));
}

// It has no connection of its own, so nothing tells the agent of its death.
TEST_F(Ending, AForkedWorkersOwnContextEndsWithIt) {
    VerbsProcess server = start();
    make_one_of_each(server, server.make("context"));
    const Counts before = contents();
    VerbsProcess worker = server.fork();
    make_one_of_each(worker, worker.make("context"));
    worker.kill();
    EXPECT_TRUE(comes_to_hold(before));
}

TEST_F(Ending, ANewRankRunsWhileTheChildrenOfKilledRanksLive) {
    std::vector<VerbsProcess> children;
    for (uint32_t round = 0; round < device().header().page_count + 2; ++round) {
        VerbsProcess rank = start();
        const int pd = rank.make("pd", rank.make("context"));
        const int mr = rank.make("mr", pd);
        for (int queues = 0; queues < 3; ++queues) {
            rank.does("write", rank.make("queue", pd), mr, rank.does("address-and-key", mr));
        }
        children.push_back(rank.fork());
    }
    children.clear();
    EXPECT_TRUE(comes_to_hold(empty));
}

TEST_F(Ending, WithNoAgentTheNextOpenerSweepsAndANewAgentCarriesOn) {
    VerbsProcess opener = start();
    opener.make("context");
    std::array workers{start(), start(), start()};
    std::vector<Counts> before;
    for (VerbsProcess& worker : workers) {
        before.push_back(contents());
        make_one_of_each(worker, worker.make("context"));
    }
    node->agent().stop();
    workers[2].kill();
    opener.make("context");
    EXPECT_EQ(contents(), before[2]);
    workers[1].kill();
    node->start_agent();
    EXPECT_TRUE(comes_to_hold(before[1]));
    workers[0].kill();
    EXPECT_TRUE(comes_to_hold(before[0]));
}

TEST_F(Ending, APageIsLentAgainOnlyOnceItsQueuesHaveGone) {
    VerbsProcess successor = start();
    const int context = successor.make("context");
    VerbsProcess worker = start();
    const int workers_context = worker.make("context");
    worker.make("queue", worker.make("pd", workers_context));
    int tds = 0;
    while (worker.ask("make", ++tds, "td", workers_context) == "ok") {
    }
    while (successor.ask("make", ++tds, "td", context) == "ok") {
    }
    node->agent().stop();
    worker.kill();
    ASSERT_EQ(count(Object::kQp), 1);
    successor.make("td", context);
    EXPECT_EQ(count(Object::kQp), 0);
}

// Both have an MR that the kernel has made and nobody has recorded.
TEST_F(Ending, AnOrphanIsToldFromTheObjectOfACallInFlight) {
    VerbsProcess frozen = start();
    const int pd = frozen.make("pd", frozen.make("context"));
    VerbsProcess victim = start();
    const int context = victim.make("context");
    victim.make("cq", context);
    const std::string victims_call = sentence("make 1 mr", victim.make("pd", context));
    frozen.freeze_in(sentence("make 1 mr", pd), 2);
    victim.die_in(victims_call, 2);

    // What is recorded does not wait.
    ASSERT_TRUE(eventually([&] { return count(Object::kCq) == 0; }));
    EXPECT_EQ(count(Object::kMr), 2);
    frozen.signal(SIGCONT);
    ASSERT_EQ(frozen.hear(), "ok");
    ASSERT_TRUE(eventually([&] { return is_swept(); }));
    EXPECT_EQ(count(Object::kMr), 1);
    EXPECT_EQ(count(Object::kPd), 2);
    frozen.does("write", frozen.make("queue", pd), 1, frozen.does("address-and-key", 1));
}

TEST_F(Ending, AHandleThatADeadProcessHadFreedIsItsNextOwners) {
    VerbsProcess frozen = start();
    const int pd = frozen.make("pd", frozen.make("context"));
    VerbsProcess victim = start();
    const int context = victim.make("context");
    const int mr = victim.make("mr", victim.make("pd", context));
    const std::string handle = victim.does("mr-handle", mr);
    victim.make("cq", context);
    victim.freeze_in(sentence("end", mr), 2);
    frozen.freeze_in(sentence("make 1 mr", pd), 2);
    victim.kill();

    ASSERT_TRUE(eventually([&] { return count(Object::kCq) == 0; }));
    frozen.signal(SIGCONT);
    ASSERT_EQ(frozen.hear(), "ok");
    ASSERT_EQ(frozen.does("mr-handle", 1), handle);
    ASSERT_TRUE(eventually([&] { return is_swept(); }));
    EXPECT_EQ(frozen.ask("end", 1), "ok");
}

TEST_F(Ending, ADeathInACallLeavesNoOrphanThoughAChildKeepsTheContext) {
    VerbsProcess parent = start();
    const int pd = parent.make("pd", parent.make("context"));
    VerbsProcess child = parent.fork();
    const Counts before = contents();
    parent.fork().die_in(sentence("make 1 mr", pd), 2);
    EXPECT_TRUE(comes_to_hold(before));
    parent.die_in(sentence("make 1 mr", pd), 2);
    EXPECT_TRUE(comes_to_hold(before));
}

// The test's lock stands for a process that is preempted halfway through its exit.
TEST_F(Ending, AnOrphanGoesWithItsContextThoughItsProcessIsStillDying) {
    VerbsProcess opener = start();
    opener.make("context");
    VerbsProcess victim = start();
    const int context = victim.make("context");
    const int pd = victim.make("pd", context);
    const std::string call = sentence("make 1 qp", pd, victim.make("cq", context));
    node->agent().stop();
    victim.die_in(call, 2);
    ASSERT_EQ(count(Object::kQp), 1);
    const Fd locks = must(wire::reopen_owners(device().owners_file.get()));
    const wire::Owners& owners = *device().owners;
    const auto* caller = std::ranges::find_if(owners.calls, [](const auto& calls) {
        return calls[static_cast<size_t>(Object::kQp)].load().count() != 0;
    });
    ASSERT_TRUE(
        eventually([&] { return wire::lock_slot(locks.get(), caller - owners.calls.data()); }));
    ASSERT_TRUE(eventually([&] { return !is_swept(); }));
    opener.make("context");
    EXPECT_EQ(contents(), empty);
}

TEST_F(Ending, ObjectsThatWereMadeWithoutRecordsAreNeverTakenForOrphans) {
    const auto dies_making_a_pd = [&](int step) {
        VerbsProcess victim = start();
        victim.die_in(sentence("make 1 pd", victim.make("context")), step);
        return eventually([&] { return is_swept(); });
    };
    const uverbs::Pd raw = must(uverbs::alloc_pd(device().uverbs.get()));
    // There are more without a record than the call could have left.
    ASSERT_TRUE(dies_making_a_pd(2));
    EXPECT_EQ(count(Object::kPd), 3);

    std::array<uint32_t, 1> orphan{};
    must(uverbs::list_handles(device().uverbs.get(), Object::kPd, orphan));
    must(uverbs::destroy(device().uverbs.get(), Object::kPd, orphan[0]));
    must(wire::note_unrecorded_holder(device().owners_file.get()));
    ASSERT_TRUE(dies_making_a_pd(1));
    EXPECT_EQ(must(uverbs::query_pd(device().uverbs.get(), raw.handle)), raw.number);
}

TEST_F(Ending, AnImportedPdAndMrOutliveTheirMaker) {
    VerbsProcess maker = start();
    const int context = maker.make("context");
    const int pd = maker.make("pd", context);
    const int mr = maker.make("mr", pd);
    make_one_of_each(maker, context);
    VerbsProcess importer = start();
    const int own_pd =
        importer.make("imported-pd", importer.make("context"), maker.does("pd-handle", pd));
    const int own_mr = importer.make("imported-mr", own_pd, maker.does("mr-handle", mr));
    maker.kill();
    ASSERT_TRUE(eventually([&] { return is_swept(); }));
    importer.does("end", own_mr);
    importer.does("end", own_pd);
    EXPECT_EQ(contents(), empty);
}

TEST_F(Ending, AnMrOnAnImportedPdStillServesTheImportersQp) {
    VerbsProcess maker = start();
    const int pd = maker.make("pd", maker.make("context"));
    const std::string target = maker.does("address-and-key", maker.make("mr", pd));
    VerbsProcess importer = start();
    const int own_pd =
        importer.make("imported-pd", importer.make("context"), maker.does("pd-handle", pd));
    maker.make("mr", maker.make("pd", maker.make("context")));
    maker.kill();
    ASSERT_TRUE(eventually([&] { return is_swept(); }));
    EXPECT_EQ(count(Object::kMr), 1);
    // The simulator reaches memory through its process.
    if (!on_real_driver()) return;
    importer.does("write", importer.make("queue", own_pd), importer.make("mr", own_pd), target);
}

TEST_F(Ending, OnAnImportedContextMemoryStaysAndQueuesGo) {
    VerbsProcess process = start();
    make_one_of_each(process, process.make("imported-context", process.make("context")));
    EXPECT_EQ(in_child([&] {
                  const Lease lease = open_in(container);
                  const Buffer buffer = lease.alloc_buffer(1);
                  const Queue queue(lease.device().pd);
                  raise(SIGKILL);
              }),
              128 + SIGKILL);
    process.kill();
    ASSERT_TRUE(eventually([&] { return is_swept(); }));
    EXPECT_EQ(count(Object::kQp) + count(Object::kCq) + count(Object::kSrq) + count(Object::kAh),
              0);
    EXPECT_EQ(count(Object::kPd), 2);
    EXPECT_EQ(count(Object::kMr), 1);
    EXPECT_EQ(count(Object::kUmem), 2);
    EXPECT_EQ(count(Object::kDevx), 2);  // the mkeys, and not the transport domain
}

TEST_F(Ending, WhatRdmaCoreExportedCanBeImportedAfterItsMakerHasEnded) {
    // The preload and the library each hook the calls, in either order.
    for (const int way : {0, 1, 2, 3}) {
        SCOPED_TRACE(way);
        VerbsProcess maker = start();
        std::array kinds{"context", "library-context"};
        if (way >= 2) std::ranges::reverse(kinds);
        int context = std::array{maker.make(kinds[0]), maker.make(kinds[1])}[way % 2];
        const int var = maker.make("var", context);
        if (maker.ask("export var", var) == "ENOSYS") GTEST_SKIP() << "it needs rdma-core 63";
        const std::string vars = maker.does("export var", var);
        const std::string umems = maker.does("export umem", maker.make("umem", context));
        const std::string domains =
            maker.does("export devx", maker.make("transport-domain", context));
        maker.make("transport-domain", context);
        maker.kill();
        ASSERT_TRUE(eventually([&] { return is_swept(); }));

        VerbsProcess importer = start();
        context = importer.make("context");
        const int pd = importer.make("pd", context);
        const int umem = importer.make("import umem", context, umems);
        importer.does("end", importer.make("mkey", pd, umem));
        importer.does("end", umem);
        importer.does("end", importer.make("import devx", context, domains));
        EXPECT_EQ(importer.ask("make 1 var", context), "EDQUOT");
        importer.does("end", importer.make("import var", context, vars));
        importer.make("var", context);
        importer.does("end", context);
        EXPECT_EQ(contents(), empty);
    }
}

TEST_F(Ending, PastTheLimitOfContextsObjectsAreLeftToTheLeasesEnd) {
    const Fd locks = must(wire::reopen_owners(device().owners_file.get()));
    struct flock all_but_the_sweepers {
        .l_type = F_WRLCK, .l_start = 1
    };
    ASSERT_EQ(fcntl(locks.get(), F_OFD_SETLK, &all_but_the_sweepers), 0);
    VerbsProcess process = start();
    const int context = process.make("context");
    make_one_of_each(process, context);
    process.does("end", context);
    EXPECT_EQ(count(Object::kQp), 2);
    EXPECT_TRUE(wire::has_unrecorded_holder(device().owners_file.get()));
}

TEST_F(Ending, GarbageInOneContainersRecordsCostsItsNeighbourNothing) {
    const Environment other = node->new_container(1);
    const lease::HoldingRef vandal =
        must(lease::Holding::open({other.at("VERBSHARE_GRANTS").c_str()}));
    const std::span words(reinterpret_cast<uint32_t*>(vandal->devices()[0].owners.get()),
                          sizeof(wire::Owners) / sizeof(uint32_t));
    std::mt19937 random(seed());
    for (const uint32_t mask : {0xffffffffU, 0x0fff0f01U, 0x00030703U}) {
        std::ranges::generate(words, [&] { return random() & mask; });
        const Counts before = contents();
        VerbsProcess worker = start();
        make_one_of_each(worker, worker.make("context"));
        worker.kill();
        EXPECT_TRUE(comes_to_hold(before));
    }
    EXPECT_TRUE(vandal->devices()[0].check());
    EXPECT_TRUE(node->agent().running());
}

}  // namespace
}  // namespace verbshare::test
