// A stand-in for libcuda, with the calls that edgeval makes. It refuses what NVIDIA's documentation forbids.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "emulator.h"

namespace emulator {

Result refuse(Result result, const std::string& why) {
    fprintf(stderr, "emulator: %s\n", why.c_str());
    return result;
}

std::string option(const char* name) {
    const char* value = getenv((std::string("EDGEVAL_EMULATOR_") + name).c_str());
    return value ? value : "";
}

namespace {

using Graph = std::vector<Launch>;

struct Capture {
    Graph launches;
    std::thread::id thread = std::this_thread::get_id();
    bool is_invalid = false;
};

struct Stream {
    // Its lowest bit chooses the order of the next launch. Streams start in turn with each, so work that is
    // done twice meets both.
    uint64_t turn;
    std::optional<Capture> capture;
};

// Handles are never freed, so that a stale one cannot pass for a new one.
template <class T> struct Handles {
    std::set<T*> live;
    std::vector<T*> all;

    T* add(T value) {
        all.push_back(new T(std::move(value)));
        return *live.insert(all.back()).first;
    }

    Result check(T* handle) const {
        return live.count(handle) ? SUCCESS : refuse(INVALID_HANDLE, "a handle is destroyed, or was never made");
    }

    Result remove(T* handle) {
        if (Result result = check(handle)) return result;
        *handle = T();
        live.erase(handle);
        return SUCCESS;
    }
};

enum Arithmetic { EXACT, SKIPPED, ONLY_COUNTED };

std::mutex mutex;
bool is_initialised;
// After a kernel's fault, every call fails in the same way.
Result sticky;
Arithmetic arithmetic;
char context, module;
thread_local bool has_context;
Handles<Stream> streams;
Handles<Graph> graphs, executables;

unsigned capability() { return std::stoul(option("GPU")); }

// `--fail CALL:N` makes that call fail from its Nth use on.
Result planted(const std::string& call) {
    static const std::string wanted = option("FAIL");
    static uint64_t uses;
    if (wanted.rfind(call + ":", 0) != 0 || ++uses < std::stoull(wanted.substr(call.size() + 1))) return SUCCESS;
    return call == "cuMemAlloc" ? OUT_OF_MEMORY : UNKNOWN;
}

Result enter(std::string call, bool needs_context) {
    if (!is_initialised) return refuse(NOT_INITIALIZED, call + " came before cuInit");
    if (needs_context && !has_context) return refuse(INVALID_CONTEXT, call + " came from a thread with no context");
    if (needs_context && sticky) return sticky;
    return planted(call.substr(0, call.rfind("_v2")));
}

// A call that is not allowed while this thread, or the stream, is capturing. It spoils the capture.
Result outside_capture(const std::string& call, Stream* own = nullptr) {
    for (Stream* stream : streams.live) {
        if (stream->capture && (stream == own || stream->capture->thread == std::this_thread::get_id())) {
            stream->capture->is_invalid = true;
            return refuse(CAPTURE_UNSUPPORTED, call + " is not allowed during a capture");
        }
    }
    return SUCCESS;
}

Result on_device(uint64_t address, size_t bytes) {
    return is_allocated(address, bytes) ? SUCCESS : refuse(INVALID_VALUE, "a copy is not within one allocation");
}

Result on_host(const void* address) {
    return address && !is_device_address(address) ? SUCCESS : refuse(INVALID_VALUE, "a copy lacks its host memory");
}

Result check_limits(const Launch& launch, size_t argument_bytes) {
    const Kernel& kernel = *launch.kernel;
    auto [x, y, z] = launch.grid;
    if (x == 0 || y == 0 || z == 0 || x > 0x7fffffff || y > 65535 || z > 65535 || launch.threads == 0) {
        return refuse(INVALID_VALUE, kernel.name + " has a grid or a block outside the limits");
    }
    if (launch.threads > kernel.most_threads) {
        return refuse(LAUNCH_OUT_OF_RESOURCES, kernel.name + " has too many threads");
    }
    if (launch.shared_bytes > kernel.most_shared_bytes) {
        return refuse(INVALID_VALUE, kernel.name + " asks for too much shared memory");
    }
    if (argument_bytes != kernel.argument_bytes || argument_bytes != 8 * kernel.pointers.size()) {
        return refuse(INVALID_VALUE, kernel.name + " was given " + std::to_string(argument_bytes) +
                                         " bytes of arguments; as compiled it takes " +
                                         std::to_string(kernel.argument_bytes) + ", and in its source " +
                                         std::to_string(8 * kernel.pointers.size()));
    }
    return SUCCESS;
}

Result check_pointers(const Launch& launch) {
    for (size_t i = 0; i < launch.arguments.size(); i++) {
        uint64_t address = launch.arguments[i];
        uint64_t alignment = launch.kernel->pointers[i];
        if (alignment == 0 || address == 0) continue;
        auto pointer = [&] { return "the pointer at byte " + std::to_string(8 * i) + " of " + launch.kernel->name; };
        if (!is_allocated(address, 1)) return refuse(ILLEGAL_ADDRESS, pointer() + " is freed or foreign");
        if (address % alignment != 0) return refuse(MISALIGNED_ADDRESS, pointer() + " is misaligned");
    }
    return SUCCESS;
}

// As on a GPU, a kernel's fault is reported by whatever call comes next.
void execute(const Launch& launch, Stream& stream) {
    static const std::string order = option("ORDER");
    static const bool is_counting = !option("COUNTS").empty();
    counts[LAUNCHES]++;
    counts[PLAIN_TWIN_LAUNCHES] += launch.kernel->name.ends_with("_plain");
    bool reversed = order == "both" ? stream.turn++ % 2 : order == "reverse";
    is_tracing = is_counting || arithmetic == ONLY_COUNTED;
    if (!sticky) sticky = check_pointers(launch);
    if (!sticky && arithmetic != SKIPPED) sticky = run(launch, reversed);
}

}  // namespace
}  // namespace emulator

using namespace emulator;

#define TRY(check) \
    if (Result result = (check)) return result
#define ENTER(needs_context)       \
    std::lock_guard guard(mutex); \
    TRY(enter(__func__, needs_context))
#define ENTER_DEVICE() \
    ENTER(false);      \
    if (device != 0) return INVALID_DEVICE

#pragma GCC visibility push(default)
extern "C" {

// For a benchmark that only counts: 1 runs no kernel, and 2 runs them to count their loads. With either, whatever
// is copied back is zeros, so no self-check can pass.
void edgeval_emulator_set_arithmetic(int mode) {
    std::lock_guard guard(mutex);
    arithmetic = Arithmetic(mode);
}

Result cuInit(unsigned flags) {
    std::lock_guard guard(mutex);
    is_initialised = true;
    return flags == 0 ? planted(__func__) : INVALID_VALUE;
}

Result cuDriverGetVersion(int* version) {
    *version = capability() >= 100 ? 13000 : 12060;
    return SUCCESS;
}

Result cuDeviceGet(int* out, int device) {
    ENTER_DEVICE();
    *out = 0;
    return SUCCESS;
}

Result cuDeviceGetName(char* name, int length, int device) {
    ENTER_DEVICE();
    snprintf(name, length, "edgeval emulator");
    return SUCCESS;
}

// It follows the build and the order, so that a self-check of one is not remembered for another.
Result cuDeviceGetUuid_v2(char* uuid, int device) {
    ENTER_DEVICE();
    memcpy(uuid, (option("ORDER").substr(0, 1) + option("BUILD") + std::string(16, '0')).data(), 16);
    return SUCCESS;
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
    ENTER_DEVICE();
    constexpr int MULTIPROCESSORS = 16, INTEGRATED = 18, MAJOR = 75, MINOR = 76;
    std::map<int, int> known = {
        {MULTIPROCESSORS, 2}, {INTEGRATED, 0}, {MAJOR, capability() / 10}, {MINOR, capability() % 10}};
    if (!known.count(attribute)) return refuse(INVALID_VALUE, "that attribute is not emulated");
    *value = known[attribute];
    return SUCCESS;
}

Result cuDevicePrimaryCtxRetain(void** out, int device) {
    ENTER_DEVICE();
    *out = &context;
    return SUCCESS;
}

Result cuCtxSetCurrent(void* given) {
    ENTER(false);
    if (given && given != &context) return INVALID_CONTEXT;
    has_context = given;
    return SUCCESS;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    ENTER(true);
    *free = free_bytes();
    *total = total_bytes();
    return SUCCESS;
}

Result cuMemAlloc_v2(uint64_t* address, size_t bytes) {
    ENTER(true);
    TRY(outside_capture(__func__));
    counts[ALLOCATIONS]++;
    return allocate(bytes, address);
}

Result cuMemFree_v2(uint64_t address) {
    ENTER(true);
    TRY(outside_capture(__func__));
    return release(address);
}

Result cuModuleLoadData(void** out, const void* image) {
    ENTER(true);
    TRY(outside_capture(__func__));
    *out = &module;
    return load_module(image, capability());
}

Result cuModuleGetFunction(Kernel** out, void* given, const char* name) {
    ENTER(true);
    if (given != &module) return INVALID_HANDLE;
    *out = find_kernel(name);
    return *out ? SUCCESS : refuse(NOT_FOUND, std::string("the source and the fatbin do not both have ") + name);
}

Result cuFuncSetAttribute(Kernel* kernel, int attribute, int value) {
    ENTER(true);
    constexpr int MOST_DYNAMIC_SHARED_BYTES = 8;
    // The least that any GPU of these generations allows a block.
    int limit = capability() < 80 ? 64 << 10 : 99 << 10;
    if (!is_kernel(kernel)) return INVALID_HANDLE;
    if (attribute != MOST_DYNAMIC_SHARED_BYTES || value < 0 || value > limit) return INVALID_VALUE;
    kernel->most_shared_bytes = value;
    return SUCCESS;
}

Result cuStreamCreate(Stream** out, unsigned flags) {
    ENTER(true);
    if (flags > 1) return INVALID_VALUE;
    *out = streams.add({streams.all.size(), {}});
    return SUCCESS;
}

Result cuStreamDestroy_v2(Stream* stream) {
    ENTER(true);
    return streams.remove(stream);
}

Result cuStreamSynchronize(Stream* stream) {
    ENTER(true);
    TRY(streams.check(stream));
    return outside_capture(__func__, stream);
}

// Copies are not captured here. A real driver would capture one from pageable memory by its address alone.
Result cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, Stream* stream) {
    ENTER(true);
    TRY(streams.check(stream));
    TRY(outside_capture(__func__, stream));
    TRY(on_device(to, bytes));
    TRY(on_host(from));
    counts[COPIES_TO_DEVICE]++;
    counts[BYTES_TO_DEVICE] += bytes;
    if (arithmetic != SKIPPED) memcpy(reinterpret_cast<void*>(to), from, bytes);
    return SUCCESS;
}

Result cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, Stream* stream) {
    ENTER(true);
    TRY(streams.check(stream));
    TRY(outside_capture(__func__, stream));
    TRY(on_device(from, bytes));
    TRY(on_host(to));
    counts[COPIES_FROM_DEVICE]++;
    counts[BYTES_FROM_DEVICE] += bytes;
    arithmetic == EXACT ? memcpy(to, reinterpret_cast<void*>(from), bytes) : memset(to, 0, bytes);
    return SUCCESS;
}

Result cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream* stream) {
    ENTER(true);
    TRY(streams.check(stream));
    TRY(outside_capture(__func__, stream));
    TRY(on_device(to, bytes));
    TRY(on_device(from, bytes));
    if (to < from + bytes && from < to + bytes) return refuse(INVALID_VALUE, "a copy overlaps itself");
    counts[COPIES_WITHIN_DEVICE]++;
    if (arithmetic != SKIPPED) memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
    return SUCCESS;
}

Result cuLaunchKernel(Kernel* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned threads,
                      unsigned threads_y, unsigned threads_z, unsigned shared_bytes, Stream* stream, void** parameters,
                      void** extra) {
    ENTER(true);
    TRY(streams.check(stream));
    if (!is_kernel(kernel)) return INVALID_HANDLE;
    if (threads_y != 1 || threads_z != 1) return refuse(INVALID_VALUE, "only blocks of one dimension are emulated");
    auto marker = [&](int i) { return reinterpret_cast<uintptr_t>(extra[i]); };
    if (parameters || !extra || marker(0) != 1 || marker(2) != 2 || marker(4) != 0) {
        return refuse(INVALID_VALUE, "arguments must come as one buffer with its size, so that they can be checked");
    }
    size_t bytes = *static_cast<size_t*>(extra[3]);
    Launch launch{kernel, {grid_x, grid_y, grid_z}, threads, shared_bytes, {}};
    if (Result result = check_limits(launch, bytes)) {
        if (stream->capture) stream->capture->is_invalid = true;
        return result;
    }
    launch.arguments.resize(kernel->pointers.size());
    memcpy(launch.arguments.data(), extra[1], bytes);
    if (!stream->capture) {
        execute(launch, *stream);
        return SUCCESS;
    }
    stream->capture->launches.push_back(launch);
    return stream->capture->is_invalid ? CAPTURE_INVALIDATED : SUCCESS;
}

Result cuStreamBeginCapture_v2(Stream* stream, int mode) {
    ENTER(true);
    TRY(streams.check(stream));
    if (mode < 0 || mode > 2) return INVALID_VALUE;
    if (stream->capture) return refuse(ILLEGAL_STATE, "the stream is already capturing");
    stream->capture.emplace();
    return SUCCESS;
}

Result cuStreamEndCapture(Stream* stream, Graph** out) {
    ENTER(true);
    TRY(streams.check(stream));
    if (!stream->capture) return refuse(ILLEGAL_STATE, "the stream is not capturing");
    Capture capture = std::move(*stream->capture);
    stream->capture.reset();
    *out = nullptr;
    if (capture.thread != std::this_thread::get_id()) {
        return refuse(CAPTURE_WRONG_THREAD, "another thread began the capture");
    }
    if (capture.is_invalid) return CAPTURE_INVALIDATED;
    *out = graphs.add(capture.launches);
    return SUCCESS;
}

Result cuGraphInstantiateWithFlags(Graph** out, Graph* graph, unsigned long long flags) {
    ENTER(true);
    TRY(graphs.check(graph));
    if (flags != 0) return INVALID_VALUE;
    counts[GRAPHS_MADE]++;
    *out = executables.add(*graph);
    return SUCCESS;
}

Result cuGraphLaunch(Graph* executable, Stream* stream) {
    ENTER(true);
    TRY(executables.check(executable));
    TRY(streams.check(stream));
    TRY(outside_capture(__func__, stream));
    counts[GRAPH_LAUNCHES]++;
    for (const Launch& launch : *executable) execute(launch, *stream);
    return SUCCESS;
}

Result cuGraphDestroy(Graph* graph) {
    ENTER(true);
    return graphs.remove(graph);
}

Result cuGraphExecDestroy(Graph* executable) {
    ENTER(true);
    return executables.remove(executable);
}

}  // extern "C"
#pragma GCC visibility pop
