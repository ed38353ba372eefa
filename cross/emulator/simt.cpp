// Runs one launch. A warp goes as far as it can before the next starts, which is the order that exposes a
// missing barrier; in reverse, blocks, warps and lanes all go backwards.
#include <immintrin.h>
#include <setjmp.h>
#include <signal.h>

#include <cstring>

#include "emulator.h"

Dim threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

Fiber* running;
unsigned arrivals[KINDS_OF_WAIT];
Posted posted;
unsigned shuffled[32];
int products[16][8];
void* shared;

namespace {

constexpr unsigned WARP = 32;
constexpr size_t STACK_BYTES = 128 << 10;
constexpr size_t SHARED_BYTES = 256 << 10;

Fiber scheduler;
Fiber fibers[1024];
const Launch* current;

[[noreturn]] void live() {
    for (;;) {
        current->kernel->thread(current->arguments.data());
        wait(FINISHED);
    }
}

void prepare(unsigned thread) {
    Fiber& fiber = fibers[thread];
    if (!fiber.stack) {
        // Stacks start at different offsets, or their tops would all compete for the same cache lines.
        fiber.stack = guarded(STACK_BYTES) + STACK_BYTES - 8 - thread % WARP * 1152;
        fiber.resume = reinterpret_cast<void*>(live);
        fiber.thread = thread;
    }
    fiber.waits_for = BARRIER;
}

// The fragments are those of the PTX manual's m16n8k32: lane 4 g + t holds four bytes from column 4 t of
// row g, then of row g + 8, then the same from column 16 + 4 t; and those two sets of bytes of b's column g.
void multiply() {
    auto sixteen = [](const unsigned* lanes, unsigned g) {
        return _mm256_cvtepi8_epi16(_mm_load_si128(reinterpret_cast<const __m128i*>(lanes + 4 * g)));
    };
    __m256i columns[2][8];
    for (unsigned i = 0; i < 16; i++) columns[i / 8][i % 8] = sixteen(posted.b[i / 8], i % 8);
    for (unsigned row = 0; row < 16; row++) {
        __m256i front = sixteen(posted.a[row / 8], row % 8);
        __m256i back = sixteen(posted.a[2 + row / 8], row % 8);
        auto parts = [&](unsigned n) {
            return _mm256_add_epi32(_mm256_madd_epi16(front, columns[0][n]), _mm256_madd_epi16(back, columns[1][n]));
        };
        auto four = [&](unsigned n) {
            __m256i first = _mm256_hadd_epi32(parts(n), parts(n + 1));
            __m256i halves = _mm256_hadd_epi32(first, _mm256_hadd_epi32(parts(n + 2), parts(n + 3)));
            return _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
        };
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(products[row]), _mm256_set_m128i(four(4), four(0)));
    }
}

// Runs a warp until each lane has finished or is at a barrier.
Result run_warp(unsigned first, bool reversed) {
    Fiber* head = &scheduler;
    for (unsigned i = 0; i < WARP; i++) {
        unsigned thread = first + (reversed ? i : WARP - 1 - i);
        if (thread >= current->threads || fibers[thread].waits_for == FINISHED) continue;
        fibers[thread].next = head;
        head = &fibers[thread];
    }
    while (head != &scheduler) {
        memset(arrivals, 0, sizeof arrivals);
        switch_to(head);
        if (is_tracing) count_traced_loads();
        if (arrivals[MMA] == WARP) {
            multiply();
        } else if (arrivals[SHUFFLE] == WARP) {
            memcpy(shuffled, posted.a[0], sizeof shuffled);
        } else if (arrivals[MMA] + arrivals[SHUFFLE] > 0) {
            return refuse(LAUNCH_FAILED, current->kernel->name + ": only part of a warp reached a shuffle or mma");
        } else {
            break;
        }
    }
    return SUCCESS;
}

Result run_block(bool reversed) {
    unsigned warps = (current->threads + WARP - 1) / WARP;
    memset(shared, 0xff, current->shared_bytes);
    for (unsigned thread = 0; thread < current->threads; thread++) prepare(thread);
    for (;;) {
        for (unsigned i = 0; i < warps; i++) {
            if (Result result = run_warp((reversed ? warps - 1 - i : i) * WARP, reversed)) return result;
        }
        unsigned waiting = 0;
        for (unsigned thread = 0; thread < current->threads; thread++) {
            waiting += fibers[thread].waits_for == BARRIER && fibers[thread].barrier == fibers[0].barrier;
        }
        if (waiting == current->threads) continue;
        for (unsigned thread = 0; thread < current->threads; thread++) {
            if (fibers[thread].waits_for == FINISHED) continue;
            return refuse(LAUNCH_FAILED, current->kernel->name + ": only part of a block reached a barrier");
        }
        return SUCCESS;
    }
}

Result run_grid(bool reversed) {
    uint64_t blocks = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
    for (uint64_t i = 0; i < blocks; i++) {
        uint64_t block = reversed ? blocks - 1 - i : i;
        blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x % gridDim.y),
                    unsigned(block / gridDim.x / gridDim.y)};
        if (Result result = run_block(reversed)) return result;
    }
    return SUCCESS;
}

// A kernel's bad access is an error from the driver, as on a GPU. A misaligned one is compiled to trap.
thread_local bool is_in_kernel;
sigjmp_buf escape;
struct sigaction earlier[NSIG];

void on_fault(int signal, siginfo_t*, void*) {
    if (is_in_kernel) siglongjmp(escape, signal);
    // The instruction runs again, and meets the program's own handler.
    sigaction(signal, &earlier[signal], nullptr);
}

bool catch_faults() {
    struct sigaction action = {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int signal : {SIGSEGV, SIGBUS, SIGILL}) sigaction(signal, &action, &earlier[signal]);
    return true;
}

}  // namespace

Result run(const Launch& launch, bool reversed) {
    [[maybe_unused]] static bool is_catching = catch_faults();
    static char* shared_end = guarded(SHARED_BYTES) + SHARED_BYTES;
    shared = shared_end - (launch.shared_bytes + 15) / 16 * 16;
    current = &launch;
    running = &scheduler;
    gridDim = launch.grid;
    blockDim = {launch.threads, 1, 1};
    if (int signal = sigsetjmp(escape, 0)) {
        is_in_kernel = false;
        if (signal == SIGILL) return refuse(MISALIGNED_ADDRESS, current->kernel->name + " made a misaligned access");
        return refuse(ILLEGAL_ADDRESS, current->kernel->name + " reached outside the GPU's allocations");
    }
    is_in_kernel = true;
    Result result = run_grid(reversed);
    is_in_kernel = false;
    return result;
}

}  // namespace emulator
