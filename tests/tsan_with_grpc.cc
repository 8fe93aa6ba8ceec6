// Linked into whatever uses gRPC, in a build with ThreadSanitizer. The system's gRPC is not built
// with it, so its locks are invisible, and all that it hands between threads looks like a race. The
// plugin's own reads and writes are still checked.

extern "C" [[gnu::weak]] const char* __tsan_default_options() {
    return "ignore_interceptors_accesses=1";
}

// gRPC's inline code, and the stand-in kubelet's handlers, which run on gRPC's threads.
extern "C" [[gnu::weak]] const char* __tsan_default_suppressions() {
    return "race:^grpc\nrace:^absl::\nrace:/grpcpp/\nrace:/tests/kubelet/kubelet.cc\n";
}
