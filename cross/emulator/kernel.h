// What compiled kernels and the rest of the emulator share.
#pragma once
#include <cstddef>
#include <type_traits>

struct Dim {
    unsigned x, y, z;
};
extern Dim threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

enum Wait { FINISHED, BARRIER, SHUFFLE, MMA, KINDS_OF_WAIT };

struct Fiber {
    void* stack;
    void* frame;
    void* resume;
    // The next lane to run, or the scheduler after the last.
    Fiber* next;
    unsigned thread;
    Wait waits_for;
    int barrier;
};

struct Posted {
    alignas(32) unsigned a[4][32];
    alignas(32) unsigned b[2][32];
};

extern Fiber* running;
extern unsigned arrivals[KINDS_OF_WAIT];
extern Posted posted;
extern unsigned shuffled[32];
extern int products[16][8];
extern void* shared;

// It is inlined with every register given up, which saves only the live ones and keeps returns predictable.
inline __attribute__((always_inline)) void switch_to(Fiber* to) {
    Fiber* from = running;
    running = to;
    threadIdx.x = to->thread;
    asm volatile(
        "lea 1f(%%rip), %%rax\n"
        "mov %%rsp, 0(%0)\n mov %%rbp, 8(%0)\n mov %%rax, 16(%0)\n"
        "mov 0(%1), %%rsp\n mov 8(%1), %%rbp\n jmp *16(%1)\n"
        "1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2",
          "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
          "cc", "memory");
}

inline __attribute__((always_inline)) void wait(Wait what) {
    running->waits_for = what;
    arrivals[what]++;
    switch_to(running->next);
}

enum Traffic { WEIGHTS, CACHE };
extern bool is_tracing;
void trace(Traffic traffic, const void* address, unsigned bytes);

// Converts to any field of a struct of arguments: to its target's alignment for a pointer, and else to zero.
struct Probe {
    template <class T>
        requires std::is_scalar_v<T>
    operator T() const {
        if constexpr (std::is_pointer_v<T>) return reinterpret_cast<T>(alignof(std::remove_pointer_t<T>));
        return T();
    }
};

// The struct with a probe in every field, which shows the driver where its pointers are.
template <class Arguments, class... Probes> Arguments probed(Probes... probes) {
    if constexpr (requires { Arguments{probes..., Probe()}; }) {
        return probed<Arguments>(probes..., Probe());
    } else {
        return Arguments{probes...};
    }
}

void add_kernel(const char* name, void (*thread)(const void*), const void* probed, std::size_t bytes);

template <class Arguments, void (*THREAD)(const Arguments&)> struct Registration {
    static_assert(sizeof(Arguments) % sizeof(void*) == 0);

    explicit Registration(const char* name) {
        static const Arguments PROBED = probed<Arguments>();
        auto thread = [](const void* arguments) { THREAD(*static_cast<const Arguments*>(arguments)); };
        add_kernel(name, thread, &PROBED, sizeof(Arguments));
    }
};

}  // namespace emulator
