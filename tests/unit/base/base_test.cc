#include <gmock/gmock.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <thread>

#include "base/host/event_loop.h"
#include "base/host/inotify.h"
#include "base/host/log.h"
#include "base/unix_socket.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::MatchesRegex;

bool is_open_fd(int fd) {
    return fcntl(fd, F_GETFD) >= 0;
}

mode_t mode_of(const Path& path) {
    return static_cast<mode_t>(std::filesystem::status(path).permissions());
}

std::pair<Fd, Fd> packet_pair() {
    std::array<int, 2> ends{-1, -1};
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data());
    return {Fd(ends[0]), Fd(ends[1])};
}

TEST(Text, JoinsStringsPathsAndNumbers) {
    const Text<127> text("a", ' ', INT64_MIN, ' ', UINT64_MAX, ' ', Hex{31}, Path("/p"),
                         Text<3>("t"));
    EXPECT_STREQ(text.c_str(), "a -9223372036854775808 18446744073709551615 0x1f/pt");
    EXPECT_FALSE(text.truncated());
}

TEST(Text, CutsWhatDoesNotFitAndSaysSo) {
    Text<4> text("ab", 12);
    EXPECT_FALSE(text.truncated());
    EXPECT_STREQ(text.append('c').append("").c_str(), "ab12");
    EXPECT_TRUE(text.truncated());
}

TEST(Result, CarriesTheErrnoAndItsContext) {
    const Result<Fd> missing = open_file("/no/such/file", O_RDONLY);
    ASSERT_EQ(missing.code(), ENOENT);
    EXPECT_STREQ(missing.error().within("grant ", 7).message.c_str(),
                 "grant 7: cannot open /no/such/file: No such file or directory");
    EXPECT_STREQ(describe_errno(99999), "Unknown error");
}

TEST(Fd, ClosesOnceAndKeepsErrno) {
    Fd first = must(open_file("/dev/null", O_RDONLY));
    const int number = first.get();
    EXPECT_EQ(fcntl(number, F_GETFD), FD_CLOEXEC);
    Fd second = must(duplicate(number));
    const int replaced = second.get();
    second = std::move(first);
    EXPECT_TRUE(is_open_fd(number));
    EXPECT_FALSE(is_open_fd(replaced));

    close(number);
    errno = EDQUOT;
    second.reset();
    EXPECT_EQ(errno, EDQUOT);
}

TEST(UnixSocket, PassesTheMostFdsThatTheKernelAllows) {
    const auto [sender, receiver] = packet_pair();
    const Fd null = must(open_file("/dev/null", O_RDONLY));
    std::vector<int> fds(kMaxPassedFds, null.get());
    must(send_message(sender.get(), bytes_of(uint32_t{7}), fds));
    uint32_t number = 0;
    const auto message = must(receive_message(receiver.get(), writable_bytes_of(number)));
    EXPECT_EQ(number, 7);
    EXPECT_EQ(message.fd_count, kMaxPassedFds);
    EXPECT_EQ(fcntl(message.fds.back().get(), F_GETFD), FD_CLOEXEC);
    EXPECT_FALSE(message.truncated || message.lost_fds);

    fds.push_back(null.get());
    EXPECT_EQ(send_message(sender.get(), bytes_of(number), fds).code(), EINVAL);
}

TEST(UnixSocket, ReportsALongMessageAndStillOwnsItsFds) {
    const auto [sender, receiver] = packet_pair();
    const size_t before = list_directory("/proc/self/fd").size();
    must(send_message(sender.get(), bytes_of(uint64_t{}), std::array{sender.get()}));
    uint32_t small = 0;
    EXPECT_TRUE(must(receive_message(receiver.get(), writable_bytes_of(small))).truncated);
    EXPECT_EQ(list_directory("/proc/self/fd").size(), before);
}

TEST(UnixSocket, ReportsFdsThatThisProcessHasNoRoomFor) {
    const auto [sender, receiver] = packet_pair();
    uint32_t number = 0;
    must(send_message(sender.get(), bytes_of(number), std::array{sender.get()}));
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit none{0, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    const auto message = receive_message(receiver.get(), writable_bytes_of(number));
    setrlimit(RLIMIT_NOFILE, &usual);
    ASSERT_TRUE(message);
    EXPECT_TRUE(message->lost_fds);
    EXPECT_EQ(message->fd_count, 0);
}

TEST(UnixSocket, GivesEpipeAndNoSignalWhenThePeerHasGone) {
    auto [sender, receiver] = packet_pair();
    receiver.reset();
    uint32_t number = 0;
    EXPECT_EQ(send_message(sender.get(), bytes_of(number)).code(), EPIPE);
    EXPECT_EQ(must(receive_message(sender.get(), writable_bytes_of(number))).size, 0);
}

TEST(UnixSocket, ReachesAPathThatIsTooLongForAnAddress) {
    const TempDir directory;
    const Path path = directory.write(std::string(200, 'd') + "/socket", "what was there before");
    const Fd listener = must(listen_unix(path.c_str(), SOCK_SEQPACKET, 0666));
    EXPECT_EQ(mode_of(path), 0666);
    EXPECT_TRUE(connect_unix(path.c_str(), SOCK_SEQPACKET));
    const Path long_name = directory / std::string(200, 'n');
    EXPECT_EQ(listen_unix(long_name.c_str(), SOCK_STREAM, 0600).code(), ENAMETOOLONG);
}

TEST(Files, AreReadUpToALimit) {
    const TempDir directory;
    const Path file = directory.write("file", std::string(40000, 'x'));
    EXPECT_EQ(must(read_file(file, 40000)).size(), 40000);
    EXPECT_EQ(read_file(file, 39999).code(), EFBIG);
    EXPECT_EQ(read_file("/dev/zero", 100000).code(), EFBIG);
    EXPECT_THAT(read_file(directory.path(), 1).error().message.c_str(),
                HasSubstr(directory.path().native()));
}

TEST(Files, AreReplacedWholeWhateverTheUmask) {
    const TempDir directory;
    const Path file = directory.write("file", "old");
    directory.write(".file.new", "left by a crash");
    const Fd reader = must(open_file(file.c_str(), O_RDONLY));
    const mode_t usual = umask(077);
    const Result<> replaced = replace_file(file, "new", 0444);
    const Result<> made = make_directory(directory / "made", 0755);
    umask(usual);
    ASSERT_TRUE(replaced && made);
    EXPECT_EQ(must(read_to_end(reader.get(), 9)), "old");
    EXPECT_EQ(must(read_file(file, 9)), "new");
    EXPECT_EQ(mode_of(file), 0444);
    EXPECT_EQ(mode_of(directory / "made"), 0755);
    EXPECT_THAT(list_directory(directory.path()), ElementsAre("file", "made"));
}

TEST(Files, KeepTheirOldContentWhenTheNewDoesNotFit) {
    const TempDir directory;
    const Path file = directory.write("file", "old");
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit small{4, usual.rlim_max};
    const auto handler = signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    const Result<> replaced = replace_file(file, "far too long", 0644);
    setrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, handler);
    ASSERT_EQ(replaced.code(), EFBIG);
    EXPECT_THAT(replaced.error().message.c_str(), HasSubstr(file.native()));
    EXPECT_EQ(must(read_file(file, 99)), "old");
    EXPECT_THAT(list_directory(directory.path()), ElementsAre("file"));
}

TEST(Files, AreNotRemovedThroughALink) {
    const TempDir directory;
    directory.write("kept/file", "");
    directory.write("doomed/file", "");
    std::filesystem::create_symlink(directory / "kept", directory / "doomed/link");
    remove_tree(directory / "doomed");
    EXPECT_THAT(list_directory(directory.path()), ElementsAre("kept"));
    EXPECT_THAT(list_directory(directory / "kept"), ElementsAre("file"));
}

TEST(Files, GetRandomNames) {
    EXPECT_THAT(random_name(), MatchesRegex("[0-9a-f]{32}"));
    EXPECT_NE(random_name(), random_name());
}

TEST(Inotify, GivesEveryEventInOrder) {
    const TempDir directory;
    Inotify changes = must(Inotify::create());
    const int watch = must(changes.add(directory.path(), IN_MOVED_TO));
    EXPECT_EQ(changes.add(directory / "missing", IN_MOVED_TO).code(), ENOENT);
    // More than one read returns.
    for (int i = 0; i < 300; ++i) {
        directory.write(std::to_string(i), "");
    }
    const auto events = changes.take_events();
    ASSERT_EQ(events.size(), 300);
    EXPECT_EQ(events.back().name, "299");
    EXPECT_EQ(events.back().watch, watch);
    EXPECT_TRUE(changes.take_events().empty());
}

TEST(EventLoop, RunsTimersInOrderUnlessCancelled) {
    const auto loop = must(EventLoop::create());
    std::string order;
    EventLoop::Subscription cancelled;
    EventLoop::Subscription first = loop->after(0ms, [&] {
        first.reset();
        cancelled.reset();
        order += "1";
    });
    cancelled = loop->after(0ms, [&] { order += "x"; });
    const auto second = loop->after(0ms, [&] { order += "2"; });
    const auto last = loop->after(2ms, [&] { loop->stop(); });
    loop->run();
    EXPECT_EQ(order, "12");
}

TEST(EventLoop, SkipsAReadyWatchThatAnotherHasJustCancelled) {
    const auto loop = must(EventLoop::create());
    const std::array ready{Fd(eventfd(1, 0)), Fd(eventfd(1, 0))};
    std::vector<EventLoop::Subscription> watches;
    watches.reserve(ready.size());
    int calls = 0;
    for (const Fd& fd : ready) {
        watches.push_back(must(loop->when_readable(fd.get(), [&] {
            watches.clear();
            ++calls;
            loop->stop();
        })));
    }
    EXPECT_EQ(loop->when_writable(ready[0].get(), [] {}).code(), EEXIST);
    loop->run();
    EXPECT_EQ(calls, 1);
}

TEST(EventLoop, RunsAllThatOtherThreadsPost) {
    const auto loop = must(EventLoop::create());
    int count = 0;
    const auto post_many = [&] {
        for (int i = 0; i < 1000; ++i) {
            loop->post([&] {
                if (++count == 2000) loop->stop();
            });
        }
    };
    const std::jthread one(post_many);
    const std::jthread other(post_many);
    loop->run();
    EXPECT_EQ(count, 2000);
}

std::string logged_as(const std::string& format) {
    log::configure({.format = format});
    testing::internal::CaptureStderr();
    log::debug("hidden");
    log::warn("event", {{"pod", "a/b"}, {"empty", ""}, {"text", "x=\"{}\"\n%v\xff é語"}});
    log::configure({});
    return testing::internal::GetCapturedStderr();
}

TEST(Log, KeepsAUsersTextInsideOneFieldOfOneLine) {
    const std::string text = logged_as("text");
    EXPECT_EQ(std::ranges::count(text, '\n'), 1);
    EXPECT_THAT(text, EndsWith(R"(Z warning event pod=a/b text="x=\"{}\"\n%v\xff é語")"
                               "\n"));
    EXPECT_THAT(logged_as("json"), EndsWith(R"("event":"event","pod":"a/b","text":"x=\"{}\"\n%v)"
                                            "\ufffd é語\"}\n"));
}

}  // namespace
}  // namespace verbshare::test
