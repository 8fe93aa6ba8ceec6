// How the contexts of unmodified programs share a lease's pages, and what --report makes of it.
#include <gmock/gmock.h>

#include <list>
#include <random>

#include "base/unix_socket.h"
#include "tests/exec/commands.h"
#include "tests/support/checks.h"
#include "tests/support/node.h"
#include "tests/support/raw_client.h"

namespace verbshare::test {
namespace {

class PageBudget : public testing::Test {
protected:
    void SetUp() override {
        if (getpagesize() != 4096) GTEST_SKIP() << "the counts are those of 4 KiB pages";
    }

    // Takes the steps, and stays. Returns what it has said.
    std::string start(const Command& steps, const Command& options = {}) {
        Process& rank =
            ranks.emplace_back(plain_verbs(steps + Command{"list", "wait"}, options), container);
        EXPECT_TRUE(rank.says("list: ")) << rank.output();
        return rank.output();
    }

    std::string pages_in_use() {
        return json_at(run({program("verbshare"), "info", "--json"}, container).output,
                       "devices/0/pages/used");
    }

    // The -td units that --report asks for, or else what went wrong.
    std::string report(const Command& steps, uint32_t units) {
        const Outcome outcome =
            run(plain_verbs(steps, {"--report", "--json"}), node.new_container(units));
        return outcome.status == 0 ? json_at(outcome.output, "devices/0/request/td")
                                   : outcome.output;
    }

    Node node{{.topology = "devices: [{uars: 8192}]"}};
    Environment container;
    std::list<Process> ranks;
};

using testing::HasSubstr;

TEST_F(PageBudget, QpsHaveBlueFlameWhilePagesLastAndDoWithoutAfterThat) {
    container = node.new_container(4);
    for (int rank = 0; rank < 6; ++rank) {
        EXPECT_THAT(start({"open", "qps=16", "blueflame"}),
                    HasSubstr(rank < 4 ? "qps: ok\nblueflame: on" : "qps: ok\nblueflame: off"));
    }
    ranks.front().send("\n");
    ASSERT_EQ(ranks.front().wait(), 0);
    EXPECT_TRUE(eventually([&] { return pages_in_use() == "3"; }));
    EXPECT_THAT(start({"open", "qps=16", "blueflame"}), HasSubstr("blueflame: on"));
}

TEST_F(PageBudget, AnOpenContextsQpsWorkAfterOthersHaveAskedForEveryPage) {
    container = node.new_container(3);
    Process early(plain_verbs({"open", "wait", "qps=20", "blueflame"}), container);
    ASSERT_TRUE(early.says("open: ok"));
    EXPECT_THAT(start({"open", "tds=100"}), HasSubstr("tds: Disk quota exceeded"));
    EXPECT_THAT(start({"open", "qps=20"}), HasSubstr("qps: ok"));
    early.send("\n");
    EXPECT_EQ(early.wait(), 0);
    EXPECT_THAT(early.output(), HasSubstr("blueflame: on"));
}

TEST_F(PageBudget, ARankRunsWhileItsKilledPredecessorsChildHasTheOnlyPage) {
    container = node.new_container(1);
    EXPECT_THAT(start({"open", "qps=16", "fork"}), HasSubstr("fork: ok"));
    kill(ranks.front().pid(), SIGKILL);  // the launcher takes the rank with it, and not the child
    ranks.front().wait();
    EXPECT_THAT(start({"open", "qps=16", "blueflame"}), HasSubstr("qps: ok\nblueflame: off"));
}

TEST_F(PageBudget, TdsFillTheQuotaAndKeepBlueFlame) {
    container = node.new_container(4);
    EXPECT_THAT(start({"open", "tds=8", "blueflame"}), HasSubstr("tds: ok\nblueflame: on"));
    container = node.new_container(4);
    for (int rank = 0; rank < 4; ++rank) {
        EXPECT_THAT(start({"open", "tds=2", "blueflame"}), HasSubstr("tds: ok\nblueflame: on"));
    }
    EXPECT_EQ(pages_in_use(), "4");
}

TEST_F(PageBudget, ManyQpsLeaveAllButOnePageForTds) {
    container = node.new_container(4);
    EXPECT_THAT(start({"open", "qps=40", "tds=6", "blueflame"}),
                HasSubstr("tds: ok\nblueflame: on"));
}

// Both have a copy of the lending code, and only one of them may reserve the page.
TEST_F(PageBudget, TheLibraryUnderThePreloadTakesOnePage) {
    const Outcome hello = run(under_exec({program("verbshare-hello")}, {"--report", "--json"}),
                              node.new_container(1));
    EXPECT_TRUE(succeeded(hello));
    EXPECT_EQ(json_at(hello.output, "devices/0/pages/peak"), "1");
}

TEST_F(PageBudget, ProcessesDividesThePagesAndIsNoLimit) {
    container = node.new_container(7);
    for (const char* pages : {"3", "6", "7", "7"}) {
        EXPECT_THAT(start({"open", "qps=16"}, {"--processes=2"}), HasSubstr("qps: ok"));
        EXPECT_EQ(pages_in_use(), pages);
    }
    EXPECT_THAT(start({"open", "qps=3"}, {"--processes=50"}), HasSubstr("qps: ok"));
}

TEST_F(PageBudget, TheUsersVariablesHoldAsFarAsThePagesGo) {
    container = node.new_container(10);
    container["MLX5_SHUT_UP_BF"] = "1";
    EXPECT_THAT(start({"open", "qps=3", "blueflame"}), HasSubstr("blueflame: off"));
    EXPECT_EQ(pages_in_use(), "0");

    container.erase("MLX5_SHUT_UP_BF");
    container["MLX5_TOTAL_UUARS"] = "16";
    for (const char* pages : {"8", "10"}) {
        EXPECT_THAT(start({"open", "qps=20", "blueflame"}), HasSubstr("qps: ok\nblueflame: on"));
        EXPECT_EQ(pages_in_use(), pages);
    }

    container["MLX5_SHUT_UP_BF"] = "0";
    EXPECT_THAT(start({"open", "qps=1"}), HasSubstr("qps: Disk quota exceeded"));
    container["MLX5_NUM_LOW_LAT_UUARS"] = "16";
    EXPECT_THAT(start({"open"}), HasSubstr("open: Cannot allocate memory"));
}

TEST_F(PageBudget, ABadRequestToChangeAPageIsRefusedAndChangesNothing) {
    const Path grant = node.allocate(node.units(pb::UNIT_KIND_TD, 0, 2));
    std::array<char, 64> nic{};
    node.status().devices(0).address().copy(nic.data(), nic.size());
    std::array<char, 64> unterminated{};
    unterminated.fill('x');
    const auto verdict = [&](wire::PageToChange page,
                             size_t size = sizeof(wire::ChangePageRequest)) -> std::string {
        const RawClient client(grant);
        const wire::ChangePageRequest message{
            {.kind = wire::RequestKind::kChangePage, .grant_count = 1, .timeout_ms = 30000}, page};
        client.send(bytes_of(message).first(size), {client.record()});
        const auto reply = client.receive();
        return reply ? "done" : reply.error().message.c_str();
    };
    EXPECT_THAT(verdict({nic, 0}), HasSubstr("no process of this container"));
    container = node.container({grant});
    Process rank(plain_verbs({"open", "tds=1", "wait", "qps=1"}), container);
    ASSERT_TRUE(rank.says("tds: ok"));
    EXPECT_THAT(verdict({nic, 0}, 91), HasSubstr("names no page"));
    EXPECT_THAT(verdict({unterminated, 0}), HasSubstr("no such device"));
    EXPECT_THAT(verdict({nic, 2}), HasSubstr("no page 2"));
    EXPECT_THAT(verdict({nic, UINT32_MAX}), HasSubstr("no page 4294967295"));
    EXPECT_EQ(verdict({nic, 0}), "done");  // its user wants no change
    rank.send("\n");
    EXPECT_EQ(rank.wait(), 0) << rank.output();
}

TEST_F(PageBudget, TheProgramSeesItsOwnEnvironment) {
    EXPECT_THAT(run(under_exec({"printenv"}), node.new_container(1)).output,
                Not(HasSubstr("MLX5_")));
}

TEST_F(PageBudget, AProcessCountsWithItsPeakUntilItEnds) {
    EXPECT_EQ(report({"open", "tds-and-free=6", "close", "fork", "open", "qps=1"}, 16), "4");
    const std::string script = "$0 open tds=6; $0 open tds=4";
    const Outcome in_turn =
        run(under_exec({"sh", "-c", script, test_program("plain-verbs")}, {"--report", "--json"}),
            node.new_container(16));
    EXPECT_EQ(json_at(in_turn.output, "devices/0/request/td"), "3");
}

TEST_F(PageBudget, TheReportSufficesAndIsTheSameForAnyGenerousQuota) {
    std::mt19937 random(seed());
    const std::array<Command, 6> parts{
        {{"open"}, {"fork", "open"}, {"qps=1"}, {"qps=9"}, {"tds=1"}, {"tds=3"}}};
    for (int round = 0; round < 6; ++round) {
        Command steps{"open", "tds=3"};
        for (int count = 0; count < 7; ++count)
            steps = steps + parts[random() % parts.size()];
        SCOPED_TRACE(testing::PrintToString(steps));
        const std::string figure = report(steps, 24);
        EXPECT_NE(figure, "1");
        EXPECT_EQ(report(steps, 64), figure);
        EXPECT_EQ(report(steps, std::stoi(figure)), figure);
    }
}

}  // namespace
}  // namespace verbshare::test
